"""Every use of mypy that goes beyond its plugin interface and its syntax nodes."""

from collections.abc import Iterable
from typing import Any

from mypy import fastparse
from mypy import nodes as n
from mypy import types as t
from mypy.errorcodes import ErrorCode
from mypy.errors import Errors
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, CheckerPluginInterface

from torchguard.analysis.tree.syntax import MARKER, own_statements

# No Python name has a hyphen, so these cannot clash with a user's.
SUMMARY = "torchguard-summary"
DIGEST = "torchguard-digest"
FAULT = "torchguard-fault"


class Analyzer:
    """mypy's semantic analyzer, which plugins are not given."""

    def __init__(self, ctx: AnalyzeTypeContext) -> None:
        type_analyzer: Any = ctx.api
        self._analyzer = type_analyzer.api

    def current_module(self) -> n.MypyFile | None:
        """The attribute is unset between modules."""
        return getattr(self._analyzer, "cur_mod_node", None)

    def add_marker(self, tree: n.MypyFile) -> bool:
        """Begin the module with a call whose hook fires when the type checker gets there."""
        function = self._analyzer.named_type_or_none("builtins.function")
        if function is None:
            return False
        _add_symbol(tree, MARKER, t.CallableType([], [], [], t.NoneType(), function))
        tree.names[MARKER].no_serialize = True
        # The daemon clears a module's symbols but keeps its statements.
        if len(own_statements(tree)) == len(tree.defs):
            tree.defs.insert(0, n.ExpressionStmt(n.CallExpr(n.NameExpr(MARKER), [], [], [])))
        return True

    def drops_bodies(self, tree: n.MypyFile) -> bool:
        """mypy parses no function bodies where it will report no errors."""
        analyzer = self._analyzer
        return bool(analyzer.options.ignore_errors or tree.path in analyzer.errors.ignored_files)

    def store(self, tree: n.MypyFile, name: str, text: str) -> None:
        """Keep `text` in the module's interface: it is cached, and a change rechecks importers."""
        fallback = self._analyzer.modules["builtins"].names["str"].node
        _add_symbol(tree, name, t.LiteralType(text, t.Instance(fallback, [])))


def _add_symbol(tree: n.MypyFile, name: str, type_: t.Type) -> None:
    variable = n.Var(name, type_)
    variable._fullname = f"{tree.fullname}.{name}"
    tree.names[name] = n.SymbolTableNode(n.GDEF, variable, module_public=False)


def stored(tree: n.MypyFile, name: str) -> str | None:
    symbol = tree.names.get(name)
    literal = t.get_proper_type(symbol.type) if symbol else None
    return str(literal.value) if isinstance(literal, t.LiteralType) else None


def is_wholly_ignored(tree: n.MypyFile) -> bool:
    """Whether the file begins with ``# type: ignore``, or is empty: one parser drops it all."""
    return all(isinstance(statement, n.Block) for statement in own_statements(tree))


def parse_in_full(tree: n.MypyFile, source: str, options: Options) -> list[n.Statement]:
    """The module's statements with their function bodies."""
    options = options.apply_changes({"preserve_asts": True})
    return fastparse.parse(source, tree.path, tree.fullname, Errors(options), options).defs


def checked_module(checker: CheckerPluginInterface) -> n.MypyFile:
    tree: n.MypyFile = getattr(checker, "tree")  # noqa: B009
    return tree


def recheck_on_change(tree: n.MypyFile, modules: Iterable[str]) -> None:
    """Have the daemon check `tree` again when what is stored in one of `modules` changes."""
    for module in modules:
        for trigger in (f"<{module}>", *(f"<{module}.{s}>" for s in (SUMMARY, DIGEST, FAULT))):
            tree.plugin_deps.setdefault(trigger, set()).add(tree.fullname)


def recheck_on_hash_change(tree: n.MypyFile, stub: n.MypyFile) -> None:
    """The same for what `Project.declared_hashing` reads in `stub`, which has nothing stored."""
    classes = (s.node for s in stub.names.values() if isinstance(s.node, n.TypeInfo))
    hashes = (f"<{base.fullname}.__hash__>" for class_ in classes for base in class_.mro[:-1])
    for trigger in (f"<{stub.fullname}[wildcard]>", *hashes):
        tree.plugin_deps.setdefault(trigger, set()).add(tree.fullname)


def report(
    checker: CheckerPluginInterface,
    span: tuple[int, int, int, int],
    ignorable: list[int],
    code: ErrorCode,
    message: str,
    notes: list[str],
) -> None:
    """Report an error that a ``# type: ignore`` on any line of `ignorable` silences."""
    line, column, end_line, end_column = span
    for severity, text in (("error", message), *(("note", note) for note in notes)):
        checker.msg.errors.report(
            line,
            column,
            text,
            code,
            severity=severity,
            origin_span=ignorable,
            end_line=end_line,
            end_column=end_column,
        )

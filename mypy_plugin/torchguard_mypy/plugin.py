"""The mypy plugin. It only dispatches.

No hook fires for a write to a module's variable, or inside an unannotated function. So each module
is outlined as its semantic analysis starts, and gets a marker call whose hook runs the checks.
"""

import os
from collections.abc import Callable
from typing import Any

from mypy.build import PRI_LOW
from mypy.errorcodes import ErrorCode
from mypy.errors import CompileError
from mypy.nodes import MypyFile
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, FunctionContext, Plugin, ReportConfigContext
from mypy.types import Type
from mypy.util import decode_python_encoding

from torchguard.model.config import Config
from torchguard.model.config_file import find_config
from torchguard.model.errors import ConfigError
from torchguard.model.ignores import inline_ignores
from torchguard.model.rules import RULES
from torchguard_mypy import internals
from torchguard_mypy.analysis import check_module
from torchguard_mypy.checks import CHECKS
from torchguard_mypy.diagnostics import Diagnostic
from torchguard_mypy.digests import ReachDigests, rules_digest
from torchguard_mypy.ignores import silencing_line
from torchguard_mypy.outline import Outline
from torchguard_mypy.ownership import in_package
from torchguard_mypy.parents import Parents
from torchguard_mypy.project import Project
from torchguard_mypy.summarize import summarize
from torchguard_mypy.summary import Summary
from torchguard_mypy.vocabulary import may_matter
from torchguard_mypy.walk import outline_module

_CODES = {rule: ErrorCode(rule, RULES[rule].summary, "torchguard") for rule in CHECKS}


class TorchguardPlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._analyzer: internals.Analyzer | None = None
        self._trees: dict[str, MypyFile] = {}
        self._outlines: dict[str, Outline] = {}
        self._configs: dict[str, Config] = {}
        self._parents = Parents()
        self._passed_over: MypyFile | None = None
        self._forget()

    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        super().set_modules(modules)
        self._trees = modules
        self._forget()

    def report_config_data(self, ctx: ReportConfigContext) -> Any:
        if not _is_checked(ctx.id, ctx.path):
            return rules_digest()
        place = [in_package(ctx.path), self._loaded_parents(ctx.id, ctx.path)]
        return [rules_digest(), self._config(ctx.path).fingerprint(), *place]

    def get_additional_deps(self, file: MypyFile) -> list[tuple[int, str, int]]:
        if _is_checked(file.fullname, file.path):
            self._config(file.path)  # Bad settings stop the run here, before any other error.
        return [(PRI_LOW, parent, -1) for parent in self._loaded_parents(file.fullname, file.path)]

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        # mypy looks this up for `__name__`, before anything else in a module. It is claimed only
        # once, since a claim shuts other plugins out.
        if fullname == "builtins.str":
            if self._analyzer is None:
                return self._reach_analyzer
            self._begin_module(self._analyzer)
        return None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        return self._check if fullname.endswith(internals.MARKER) else None

    def _reach_analyzer(self, ctx: AnalyzeTypeContext) -> Type:
        self._analyzer = internals.Analyzer(ctx)
        self._begin_module(self._analyzer)
        return ctx.api.named_type("builtins.str", [])

    def _begin_module(self, analyzer: internals.Analyzer) -> None:
        tree = analyzer.current_module()
        if tree is None or tree is self._passed_over or internals.MARKER in tree.names:
            return
        name, installed = tree.fullname, _is_installed(tree.path)
        # What torch and torchguard do is known as data.
        package = name.partition(".")[0]
        if tree.is_stub or package == "torchguard" or (installed and package == "torch"):
            self._passed_over = tree
            return
        if not analyzer.add_marker(tree):
            return
        if self._project.has_read(name):
            self._forget()
        source = "" if installed else self._source(tree.path)
        ignored = internals.is_wholly_ignored(tree)
        silent = installed or ignored or analyzer.drops_bodies(tree)
        complete = source is None or may_matter(source)
        statements = None
        if source and (ignored or (silent and complete)):
            statements = internals.parse_in_full(tree, source, self.options)
        outline = outline_module(tree, source or "", complete=complete, statements=statements)
        parents = self._loaded_parents(name, tree.path)
        summary = summarize(outline, installed=installed, loaded_parents=parents)
        analyzer.store(tree, internals.SUMMARY, summary.to_json())
        if not silent:
            self._outlines[name] = outline

    def _check(self, ctx: FunctionContext) -> Type:
        assert self._analyzer
        tree = internals.checked_module(ctx.api)
        self._analyzer.store(tree, internals.DIGEST, self._digests.of(tree.fullname))
        if self.options.fine_grained_incremental or self.options.cache_fine_grained:
            summary = self._project.summary(tree.fullname)
            internals.recheck_on_change(tree, summary.uses if summary else ())
        if outline := self._outlines.pop(tree.fullname, None):
            diagnostics = check_module(outline, self._project, self._config(tree.path))
            for diagnostic in _not_ignored(diagnostics, outline) if diagnostics else ():
                _report(ctx, diagnostic)
        return ctx.default_return_type

    def _loaded_parents(self, module: str, path: str) -> list[str]:
        return self._parents.that_matter(module, path) if _is_checked(module, path) else []

    def _forget(self) -> None:
        self._project = Project(self._read_summary, self._trees)
        self._digests = ReachDigests(self._project)

    def _read_summary(self, module: str) -> Summary | None:
        tree = self._trees.get(module)
        text = tree and internals.stored(tree, internals.SUMMARY)
        return Summary.from_json(text) if text else None

    def _config(self, path: str) -> Config:
        folder = os.path.dirname(os.path.abspath(path))
        if folder not in self._configs:
            try:
                self._configs[folder] = find_config(folder)
            except ConfigError as error:
                raise CompileError([f"torchguard: error: {error}"]) from None
        return self._configs[folder]

    def _source(self, path: str) -> str | None:
        """None where there is no file, as with ``mypy -c``."""
        for original, shadow in self.options.shadow_file or ():
            if os.path.abspath(original) == os.path.abspath(path):
                path = shadow
        try:
            with open(path, "rb") as file:
                return decode_python_encoding(file.read())
        except OSError:
            return None


def _is_checked(module: str, path: str) -> bool:
    is_source = not path.endswith(".pyi") and not os.path.isdir(path)
    return is_source and module.partition(".")[0] != "torchguard" and not _is_installed(path)


def _is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(os.path.abspath(path).split(os.sep))


def _not_ignored(diagnostics: list[Diagnostic], outline: Outline) -> list[Diagnostic]:
    """mypy applies ``# type: ignore`` itself, but may forget those in unreachable code."""
    forgotten = {
        line: rules
        for line, rules in inline_ignores(outline.source, "type").items()
        if line not in outline.tree.ignored_lines
    }
    tables = (inline_ignores(outline.source), forgotten)
    return [d for d in diagnostics if not any(silencing_line(d, table) for table in tables)]


def _report(ctx: FunctionContext, found: Diagnostic) -> None:
    related = [f"{place}: {place.message}" for place in found.related]
    internals.report(
        ctx.api,
        (found.line, found.column, found.end_line, found.end_column),
        [found.line, *range(found.statement[0], found.statement[1] + 1)],
        _CODES[found.rule],
        found.advice.message,
        [*related, found.advice.fix],
    )

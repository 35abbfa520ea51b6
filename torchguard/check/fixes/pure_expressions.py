"""Safety check for ``--fix``: an expression has no side effect, and always the same value."""

import ast

from torchguard.analysis.torch_facts import layers
from torchguard.analysis.tree.python_ast import last_name
from torchguard.check.fixes.bindings import FUNCTIONS, binders, imported, scopes
from torchguard.check.fixes.codebase import Codebase
from torchguard.check.fixes.document import Document, Unsafe


def _names(module: str, names: str) -> set[str]:
    return {f"{module}.{name}" for name in names.split()}


_PURE = {
    *_names("builtins", "abs bool bytearray dict enumerate float frozenset int isinstance len"),
    *_names("builtins", "list max min object range round set sorted str sum super tuple zip"),
    *_names("builtins", "TypeError ValueError"),
    *_names("collections", "Counter OrderedDict defaultdict deque"),
    *_names("torch", "device Size"),
    "dataclasses.field",
    "pathlib.Path",
}
_RANDOM = _names("torch", "normal rand rand_like randint randn randn_like randperm")
_ARRAYS = {
    *(name for name, kind in layers.MAKERS.items() if kind == layers.TENSOR),
    *_names("torch", "Generator nn.Parameter nn.Buffer"),
    *(f"torch.nn.{name}" for name in layers.NORMS),
    *_names("numpy", "arange array asarray eye full linspace ones zeros"),
} - _RANDOM
_METHODS = layers.SAME_KIND_METHODS - {"normal_", "uniform_"} | {"__init__"}
_LIBRARIES = ("builtins", "collections", "enum", "math", "numpy", "torch", "typing", "abc")
_DTYPE_SETTERS = ("set_default_dtype", "default_dtype")
_DEVICE_SETTERS = ("set_default_device", "default_device", "with torch.device")
_SYNTAX = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Starred, ast.keyword, ast.IfExp),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Subscript, ast.Slice, ast.JoinedStr),
    *(ast.FormattedValue, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
    *(ast.comprehension, ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
    *(ast.Expr, ast.Pass, ast.Return, ast.Assign, ast.If, ast.Raise, ast.Assert),
)
_IMMUTABLE = (ast.Constant, ast.Tuple, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load)
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")


def is_field(document: Document, node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and imported(document, node.func) == "dataclasses.field"


def is_plain_dataclass(document: Document, node: ast.ClassDef) -> bool:
    names = {imported(document, getattr(d, "func", d)) for d in node.decorator_list}
    return names - {"typing.final"} == {"dataclasses.dataclass"} and not node.keywords


def constant_of(document: Document, node: ast.Name) -> ast.expr | None:
    """The value of a variable that is assigned once, outside any loop."""
    found = binders(document, node.id, node)
    return _assigned(document, found[0]) if len(found) == 1 else None


def _assigned(document: Document, target: ast.AST) -> ast.expr | None:
    statement = document.parent(target)
    in_loop = any(isinstance(n, ast.For | ast.While) for n in document.ancestors(target))
    is_plain = isinstance(statement, ast.Assign | ast.AnnAssign) and not in_loop
    return getattr(statement, "value", None) if is_plain else None


def _require_no_draw(name: str) -> None:
    if name in _RANDOM or layers.made_by(name) == layers.MODULE or name.startswith("numpy.random."):
        raise Unsafe(f"{name} would draw for each instance, and later random numbers change")


class PureExpressions:
    def __init__(self, codebase: Codebase) -> None:
        self._codebase = codebase
        self._entered: set[ast.AST] = set()
        self.has_identity = False
        """Whether two of the values may compare otherwise than one does with itself."""

    def require(self, document: Document, node: ast.AST) -> None:
        """Raises Unsafe."""
        if isinstance(node, ast.Call):
            self._call(document, node)
            parts: list[ast.AST] = [*node.args, *node.keywords]
        elif isinstance(node, ast.Name | ast.Attribute):
            self._name(document, node)
            parts = []
        elif isinstance(node, ast.AnnAssign):
            parts = [node.target, node.value] if node.value else []
        elif isinstance(node, ast.Lambda):
            parts = [node.body]
        elif isinstance(node, _SYNTAX):
            parts = list(ast.iter_child_nodes(node))
        else:
            raise Unsafe(f"the code at {document.where(node)} would run for each instance")
        for part in parts:
            self.require(document, part)

    def _call(self, document: Document, call: ast.Call) -> None:
        callee, name = call.func, imported(document, call.func)
        _require_no_draw(name)
        if name in _ARRAYS:
            self.has_identity = True
            if name.startswith("torch.") and name != "torch.Generator":
                self._require_fixed_defaults({keyword.arg for keyword in call.keywords})
        elif name in _PURE or name.startswith("math."):
            self.has_identity |= name == "builtins.object"
        elif name.partition(".")[0] in _LIBRARIES:
            raise Unsafe(f"{name} may give another value when it is called later")
        elif isinstance(callee, ast.Attribute) and isinstance(callee.value, ast.Call):
            if callee.attr not in _METHODS:
                raise Unsafe(f"{callee.attr}() may give another value when it is called later")
            self.require(document, callee.value)
        elif not isinstance(callee, ast.Name | ast.Attribute) or self._is_local(document, callee):
            raise Unsafe(f"the call at {document.where(call)} would run for each instance")
        else:
            self._name(document, callee)

    def _require_fixed_defaults(self, given: set[str | None]) -> None:
        setters = (
            *(() if "dtype" in given else _DTYPE_SETTERS),
            *(() if "device" in given else _DEVICE_SETTERS),
            "set_default_tensor_type",
        )
        if setter := next(filter(self._codebase.has, setters), None):
            raise Unsafe(f'"{setter}" would reach a tensor that is made later')

    def _is_local(self, document: Document, node: ast.AST) -> bool:
        """Whether it starts from a variable that each evaluation binds anew."""
        while isinstance(node, ast.Attribute):
            node = node.value
        found = binders(document, node.id, node) if isinstance(node, ast.Name) else []
        return bool(found) and all(
            isinstance(home := next(scopes(document, binder)), ast.expr)
            or (home in self._entered and isinstance(home, FUNCTIONS))
            for binder in found
        )

    def _name(self, document: Document, node: ast.Name | ast.Attribute) -> None:
        if self._is_local(document, node):
            return
        name, code = imported(document, node), ast.unparse(node)
        is_read = isinstance(node.ctx, ast.Load)
        if is_read and name.partition(".")[0] in _LIBRARIES and ".backends." not in name:
            self.has_identity |= name in _ARRAYS
            _require_no_draw(name)
            return
        if name:
            found = self._top_level(name.rpartition(".")[2])
        elif isinstance(node, ast.Name):
            found = [(document, binder) for binder in binders(document, node.id, node)]
        elif is_read and self._is_enum(document, node.value):
            return
        else:
            found = []
        stores = (n for _, n in self._codebase.mentions(last_name(node)))
        is_reassigned = any(
            isinstance(n, ast.Attribute)
            and not isinstance(n.ctx, ast.Load)
            and last_name(n.value) != "self"
            for n in stores
        )
        if len(found) != 1 or is_reassigned or not self._is_settled(*found[0]):
            raise Unsafe(f'"{code}" may give another value by the time an instance is made')

    def _is_enum(self, document: Document, node: ast.expr) -> bool:
        found = self._top_level(last_name(node))
        bases = getattr(found[0][1], "bases", ()) if len(found) == 1 else ()
        return any(imported(found[0][0], base).startswith("enum.") for base in bases)

    def _top_level(self, name: str) -> list[tuple[Document, ast.AST]]:
        return [
            (document, binder)
            for document in self._codebase.having(name)
            for binder in document.binders.get(name, ())
            if not isinstance(binder, ast.alias)
            and (isinstance(binder, ast.Global) or next(scopes(document, binder)) is document.tree)
        ]

    def _is_settled(self, document: Document, binder: ast.AST) -> bool:
        if not isinstance(binder, ast.ClassDef | ast.FunctionDef):
            value = _assigned(document, binder)
            return value is not None and all(isinstance(n, _IMMUTABLE) for n in ast.walk(value))
        if any(isinstance(n, ast.For | ast.While) for n in document.ancestors(binder)):
            return False
        if binder in self._entered:
            return True
        self._entered.add(binder)
        if isinstance(binder, ast.FunctionDef):
            for statement in binder.body:
                self.require(document, statement)
            return not binder.decorator_list
        is_dataclass = is_plain_dataclass(document, binder)
        self.has_identity |= not is_dataclass or "eq=" in ast.unparse(binder.decorator_list[0])
        for base in binder.bases:
            self.require(document, base)
        for member in binder.body:
            if getattr(member, "name", "") in _CONSTRUCTORS:
                if not self._is_settled(document, member):
                    return False
            elif isinstance(member, ast.AnnAssign) and isinstance(member.value, ast.Call):
                self.require(document, member.value)
        return is_dataclass or not (binder.decorator_list or binder.keywords)

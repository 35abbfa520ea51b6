"""Whether a function changes, returns or stores the tensor or module that a parameter holds.

Few modules have such a default, and their bodies may have been dropped from mypy's tree, so the
text is parsed anew.
"""

import ast
from collections import defaultdict
from functools import cached_property

from torchguard.analysis.tree.python_ast import Function, last_name, parse_quietly

_VIEWS = frozenset(
    """T mT data to cpu cuda float double half type type_as contiguous detach view view_as reshape
    flatten squeeze unsqueeze expand expand_as permute transpose t numpy""".split()  # noqa: SIM905
)
_WRAPPERS = frozenset({"Parameter", "Buffer", "as_tensor"})
_STORING = frozenset({"append", "appendleft", "insert", "setdefault", "setattr", "register_buffer"})
_NAMESPACES = frozenset({"torch", "init", "F", "functional"})
_CONTAINER_MAKERS = frozenset({"dict", "list", "defaultdict", "OrderedDict"})
_CONTAINERS = ast.Dict | ast.List | ast.DictComp | ast.ListComp


class TensorEscapes:
    def __init__(self, source: str) -> None:
        self._source = source

    def escapes_from(self, parameter: str, function: str, line: int) -> bool:
        """`line` is that of the default. False where the text cannot be parsed."""
        bodies = self._bodies(function, line)
        return any(_Flow(parameter, self._containers).through(body) for body in bodies)

    def sets_attribute(self, parameter: str, function: str, line: int) -> bool:
        """The same for an attribute of a module, unless a ``finally`` sets it again."""
        bodies = self._bodies(function, line)
        return any(_AttributeFlow(parameter, body).through(body) for body in bodies)

    def _bodies(self, function: str, line: int) -> list[list[ast.stmt]]:
        nodes = self._functions[function]
        return [node.body for node in nodes if node.lineno <= line <= node.body[0].lineno]

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        try:
            return list(ast.walk(parse_quietly(self._source)))
        except (SyntaxError, ValueError):
            return []

    @cached_property
    def _functions(self) -> dict[str, list[Function]]:
        found = defaultdict(list)
        for node in self._nodes:
            if isinstance(node, Function):
                found[node.name].append(node)
        return found

    @cached_property
    def _containers(self) -> set[str]:
        """The names of dicts and lists. Assigning to an item of a tensor only copies."""
        return {
            last_name(target)
            for node in self._nodes
            if isinstance(node, ast.Assign | ast.AnnAssign)
            if isinstance(node.value, _CONTAINERS)
            or (
                isinstance(node.value, ast.Call) and last_name(node.value.func) in _CONTAINER_MAKERS
            )
            for target in _targets(node)
        }


class _Flow:
    """Follows the names that may hold the tensor, or a view of it, in the order of the source."""

    def __init__(self, parameter: str, containers: set[str]) -> None:
        self._names, self._containers = {parameter}, containers

    def through(self, body: list[ast.stmt]) -> bool:
        return any(map(self._escapes_in, body))

    def _escapes_in(self, node: ast.AST) -> bool:
        if isinstance(node, Function | ast.Lambda):
            own = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
            outer, self._names = self._names, self._names - own
            found = any(map(self._escapes_in, ast.iter_child_nodes(node)))
            self._names = outer
            return found
        if isinstance(node, ast.If):
            before = set(self._names)
            found = self._escapes_in(node.test) or self.through(node.body)
            taken, self._names = self._names, before
            found = found or self.through(node.orelse)
            self._names |= taken
            return found
        return any(map(self._escapes_in, ast.iter_child_nodes(node))) or self._escapes_at(node)

    def _escapes_at(self, node: ast.AST) -> bool:
        match node:
            case ast.Return(value) | ast.Yield(value):
                return self._holds(value)
            case ast.AugAssign(target):
                return self._is_it(target)
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                return any(self._assign(target, value) for target in _targets(node))
            case ast.Call(callee, args, keywords):
                name, base = last_name(callee), getattr(callee, "value", None)
                if name.endswith("_") and not name.endswith("__"):
                    is_function = base is None or last_name(base) in _NAMESPACES
                    return self._is_it(args[0] if is_function and args else base)
                if name in _STORING:
                    return any(map(self._holds, args[-1:] if name == "insert" else args))
                return any(given.arg == "out" and self._is_it(given.value) for given in keywords)
        return False

    def _assign(self, target: ast.expr, value: ast.expr | None) -> bool:
        match target:
            case ast.Name(name):
                self._names = self._names | {name} if self._is_it(value) else self._names - {name}
            case ast.Tuple(items) | ast.List(items):
                values = value.elts if isinstance(value, ast.Tuple | ast.List) else []
                paired = values if len(values) == len(items) else [None] * len(items)
                return any(map(self._assign, items, paired))
            case ast.Attribute(base):
                return self._is_it(base) or self._holds(value)
            case ast.Subscript(base, key):
                by_text = isinstance(key, ast.Constant) and isinstance(key.value, str)
                keeps = by_text or last_name(base) in self._containers
                return self._is_it(base) or (keeps and self._holds(value))
        return False

    def _holds(self, value: ast.expr | None) -> bool:
        match value:
            case ast.Tuple(items) | ast.List(items) | ast.Set(items) | ast.Dict(values=items):
                return any(map(self._holds, items))
        return self._is_it(value)

    def _is_it(self, value: ast.expr | None) -> bool:
        match value:
            case ast.Name(name):
                return name in self._names
            case ast.Call(callee, [first, *_]) if last_name(callee) in _WRAPPERS:
                return self._is_it(first)
            case ast.Attribute(base, name) | ast.Call(ast.Attribute(base, name)):
                return name in _VIEWS and self._is_it(base)
            case ast.Subscript(base, key):
                # An index that is a tensor makes a copy.
                parts = key.elts if isinstance(key, ast.Tuple) else [key]
                is_view = all(isinstance(part, ast.Slice | ast.Constant) for part in parts)
                return is_view and self._is_it(base)
            case ast.BoolOp(values=choices):
                return any(map(self._is_it, choices))
            case ast.IfExp(body=first, orelse=second):
                return self._is_it(first) or self._is_it(second)
        return False


class _AttributeFlow(_Flow):
    """Follows a module, into attributes too, up to an assignment to one of its own attributes."""

    def __init__(self, parameter: str, body: list[ast.stmt]) -> None:
        super().__init__(parameter, set())
        tries = (node for top in body for node in ast.walk(top) if isinstance(node, ast.Try))
        self._restored = {
            ast.unparse(node)
            for attempt in tries
            for statement in attempt.finalbody
            for node in ast.walk(statement)
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        }

    def _escapes_at(self, node: ast.AST) -> bool:
        match node:
            case ast.Attribute(base, ctx=ast.Store() | ast.Del()):
                return self._is_it(base) and ast.unparse(node) not in self._restored
            case ast.Call(ast.Name("setattr" | "delattr"), [first, *_]):
                return self._is_it(first)
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                for target in _targets(node):
                    is_attribute = isinstance(target, ast.Attribute)
                    self._assign(ast.Name(ast.unparse(target)) if is_attribute else target, value)
        return False

    def _is_it(self, value: ast.expr | None) -> bool:
        is_kept = isinstance(value, ast.Attribute) and ast.unparse(value) in self._names
        return is_kept or super()._is_it(value)


def _targets(node: ast.Assign | ast.AnnAssign) -> list[ast.expr]:
    return node.targets if isinstance(node, ast.Assign) else [node.target]

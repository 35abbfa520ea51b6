"""Whether a value is or holds a tensor, generator, module with weights or mutable dataclass.

The answer is a list of parts: kinds from `layers`, and names of values that may hold state.
Only a body's top-level statements are read, so the result is the same if it was not walked.
"""

import sys
from collections.abc import Iterable, Iterator

from mypy import nodes as n

from torchguard.analysis.project.hashability import FROZEN_ATTRS, RECORD_DECORATORS
from torchguard.analysis.project.lookup import Lookup
from torchguard.analysis.torch_facts import layers
from torchguard.analysis.tree.names import Names, find_binding
from torchguard.analysis.tree.outline import Namespace, Outline
from torchguard.analysis.tree.syntax import (
    argument,
    as_code,
    base_expressions,
    has_unpacking,
    last_name,
)

_MAX_DEPTH = 12
_MAX_NAME = 500  # An alias that leads through itself makes ever longer names.
_ARITHMETIC = frozenset({"+", "-", "*", "/", "**", "@"})
_REGISTRARS = ("register_buffer", "register_parameter")


class MutableState:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._states: dict[str, str | None] = {}

    def state_in(self, value: str) -> str | None:
        """The kind of state that `value` is known to hold: one of `layers.KINDS`."""
        if value in layers.KINDS:
            return value
        if value not in self._states:
            self._states[value] = None  # A value may be made from itself.
            self._states[value] = self._find_state(value)
        return self._states[value]

    def _find_state(self, value: str) -> str | None:
        maker = value.removesuffix("()")
        if maker != value and (kind := layers.made_by(maker)):
            return kind
        summary, path = self._lookup.split(value)
        if summary is None:
            return None
        held = [kind for part in summary.parts.get(path, ()) if (kind := self.state_in(part))]
        if maker != value and self._lookup.class_(maker):
            return self._state_of_instance(maker, held)
        if held:
            return held[0]
        facts = self._lookup.function(maker) if maker != value else None
        following = facts.returns if facts else self._lookup.follow(value)
        return self.state_in(following) if following and len(following) < _MAX_NAME else None

    def _state_of_instance(self, name: str, held: list[str]) -> str | None:
        bases, facts = self._lookup.class_and_bases(name)[1:], self._lookup.class_(name)
        inherited = [self.state_in(f"{base}()") for base in (facts.bases if facts else ())]
        if any(layers.layer_name(base) or base.endswith("LightningModule") for base in bases):
            has_weights = {layers.MODULE, layers.PARAMETER} & {*held, *inherited}
            return layers.MODULE if has_weights else None
        summary, path = self._lookup.split(name)
        is_record = summary and summary.parts.get(f"{path}()") == (layers.RECORD,)
        return layers.RECORD if is_record else next(filter(None, inherited), None)


def parts_by_name(outline: Outline, names: Names) -> dict[str, tuple[str, ...]]:
    """For ``NAME``, ``factory()`` and ``Class()``, where the name alone does not tell."""
    found: dict[str, Iterable[str]] = {}
    top = outline.top
    for name, bindings in top.bindings.items():
        if isinstance(bindings[-1].value, n.CallExpr | n.OpExpr | n.UnaryExpr):
            binding = find_binding(name, top, sys.maxsize)
            if binding and isinstance(binding.value, n.Expression):
                found[name] = _known(parts_of(binding.value, binding.scope, names))
    for scope in outline.definitions:
        if scope.kind == "class":
            found[f"{scope.qualname}()"] = _of_instance(scope, names)
        elif scope.parent is top and not scope.decorators:
            found[f"{scope.qualname}()"] = _known(_of_result(scope, names))
    return {name: parts for name, lazy in found.items() if (parts := _decisive(lazy))}


def parts_of(
    expr: n.Expression | None,
    scope: Namespace,
    names: Names,
    hidden: tuple[str, ...] = (),
    depth: int = 0,
) -> Iterator[str]:
    """`hidden`: names that mean something else where `expr` stands than they do in `scope`."""

    def within(*inner: n.Expression | None, at: Namespace = scope) -> Iterator[str]:
        for item in inner if depth < _MAX_DEPTH else ():
            yield from parts_of(item, at, names, hidden, depth + 1)

    if isinstance(expr, n.OpExpr | n.UnaryExpr):
        operands = (expr.left, expr.right) if isinstance(expr, n.OpExpr) else (expr.expr,)
        if expr.op in _ARITHMETIC and layers.TENSOR in within(*operands):
            yield layers.TENSOR
    elif isinstance(expr, n.NameExpr | n.MemberExpr):
        root = as_code(expr).partition(".")[0]
        binding = find_binding(root, scope, expr.line) if isinstance(expr, n.NameExpr) else None
        if root in hidden:
            return
        if binding and isinstance(binding.value, n.Expression):
            yield from within(binding.value, at=binding.scope)
        elif name := names.of(expr, scope):
            yield name
    elif isinstance(expr, n.CallExpr):
        callee = expr.callee
        if isinstance(callee, n.MemberExpr) and callee.name in layers.SAME_KIND_METHODS:
            yield from within(callee.expr)
        if as_code(callee).partition(".")[0] in hidden or not (maker := names.of(callee, scope)):
            return
        layer = layers.layer_name(maker)
        if kind := layers.made_by(maker):
            yield kind
        elif layer in layers.NORMS:
            if not has_unpacking(expr) and any(_is_on(expr, o) for o in layers.NORMS[layer]):
                yield layers.MODULE
        elif layer in layers.CONTAINERS or layer in layers.WEIGHTED_LOSSES:
            for part in within(*_members(expr.args)):
                yield layers.MODULE if part in layers.KINDS else part
        elif not maker.startswith(("builtins.", "torch.")):
            yield f"{maker}()"


def _is_on(call: n.CallExpr, option: layers.Option) -> bool:
    given = argument(call, option.position, option.name)
    return option.default if given is None else as_code(given) == "True"


def _members(arguments: list[n.Expression]) -> Iterator[n.Expression]:
    """The arguments of a container, out of their lists, dicts and comprehensions."""
    pending = list(arguments)
    for item in pending:
        if isinstance(item, n.ListExpr | n.TupleExpr):
            pending += item.items
        elif isinstance(item, n.DictExpr):
            pending += [value for _, value in item.items]
        elif isinstance(item, n.ListComprehension):
            pending.append(item.generator)
        elif isinstance(item, n.GeneratorExpr):
            pending.append(item.left_expr)
        elif isinstance(item, n.CallExpr) and last_name(item) == "OrderedDict":
            pending += item.args
        else:
            yield item


def _of_result(function: Namespace, names: Names) -> Iterator[str]:
    node = function.node
    if isinstance(node, n.FuncDef) and node.body.body and function.parent and not node.is_coroutine:
        *before, last = node.body.body
        straight = all(isinstance(s, n.AssignmentStmt | n.ExpressionStmt) for s in before)
        if straight and isinstance(last, n.ReturnStmt) and isinstance(last.expr, n.CallExpr):
            hidden = (*function.parameters, *_assigned(before))
            yield from parts_of(last.expr, function.parent, names, hidden)


def _of_instance(class_: Namespace, names: Names) -> Iterator[str]:
    """What ``__init__`` always puts on ``self``. A plain tensor there is no buffer."""
    assert isinstance(class_.node, n.ClassDef) and class_.parent
    if _is_mutable_dataclass(class_, names):
        yield layers.RECORD
    method = class_.bindings["__init__"][-1].value if "__init__" in class_.bindings else None
    if not (isinstance(method, Namespace) and isinstance(method.node, n.FuncDef)):
        return
    if not base_expressions(class_.node):
        return
    body = method.node.body.body
    hidden = (*method.parameters, *_assigned(body))
    for statement in body:
        values: Iterable[n.Expression] = ()
        if isinstance(statement, n.AssignmentStmt):
            target = statement.lvalues[0]
            if isinstance(target, n.MemberExpr) and as_code(target.expr) == "self":
                values = [statement.rvalue] if isinstance(statement.rvalue, n.CallExpr) else ()
        elif isinstance(statement, n.ExpressionStmt) and isinstance(statement.expr, n.CallExpr):
            call = statement.expr
            if last_name(call) in _REGISTRARS:
                if isinstance(argument(call, 1, "tensor", "param"), n.CallExpr | n.OpExpr):
                    yield layers.MODULE
            elif isinstance(call.callee, n.SuperExpr) or last_name(call) == "add_module":
                values = call.args
        for value in values:
            for part in parts_of(value, class_.parent, names, hidden):
                if part not in (layers.TENSOR, layers.GENERATOR):
                    yield part


def _assigned(body: list[n.Statement]) -> Iterator[str]:
    for statement in body:
        if isinstance(statement, n.AssignmentStmt) and type(statement.lvalues[0]) is n.NameExpr:
            yield statement.lvalues[0].name


def _is_mutable_dataclass(class_: Namespace, names: Names) -> bool:
    assert isinstance(class_.node, n.ClassDef) and class_.parent
    for decorator in class_.decorators:
        name = (names.of(decorator, class_.parent) or "").removesuffix("()")
        if name in RECORD_DECORATORS and name not in FROZEN_ATTRS:
            if isinstance(decorator, n.CallExpr):
                frozen = argument(decorator, None, "frozen")
                if has_unpacking(decorator) or (frozen and as_code(frozen) != "False"):
                    return False
            body = class_.node.defs.body
            return any(isinstance(s, n.AssignmentStmt) and s.new_syntax for s in body)
    return False


def _known(parts: Iterable[str]) -> Iterator[str]:
    return (part for part in parts if not part.startswith(("builtins.", "torch.")))


def _decisive(parts: Iterable[str]) -> tuple[str, ...]:
    """The first known kind alone, which keeps the summary small; or else all the names."""
    found: dict[str, None] = {}
    for part in parts:
        if part in layers.KINDS:
            return (part,)
        found[part] = None
    return tuple(found)

"""Finds the functions and modules that an expression may refer to, through lists and dicts."""

from collections.abc import Iterable

from mypy import nodes as n

from torchguard.analysis.tree.names import Names, find_binding
from torchguard.analysis.tree.outline import Binding, Namespace
from torchguard.analysis.tree.syntax import CHILDREN, last_name

_WRAPPERS = frozenset({"partial", "dict", "OrderedDict", "list", "tuple", "sorted", "enumerate"})
_VIEWS = frozenset({"items", "values", "get"})
_HOLDERS = (n.ListExpr, n.TupleExpr, n.SetExpr, n.DictExpr, n.StarExpr, n.OpExpr)

PARAMETER = "<parameter>"
"""Stands for a value that the caller gives."""


def references(values: Iterable[n.Expression | None], scope: Namespace, names: Names) -> set[str]:
    found: set[str] = set()
    # Each value comes with the attribute that is then read from it, as in ``module.main``.
    pending = [(value, scope, "") for value in values]
    seen: set[object] = set()
    for value, home, attribute in pending:
        if value is None or value in seen:
            continue
        seen.add(value)
        if isinstance(value, n.NameExpr) and (first := find_binding(value.name, home, value.line)):
            if (variable := (first.scope, value.name, attribute)) in seen:
                continue
            seen.add(variable)
            for binding in (
                *first.scope.bindings.get(value.name, [first]),
                *_item_sources(value, first),
            ):
                if isinstance(binding.value, n.Expression):
                    pending.append((binding.value, binding.scope, attribute))
                elif name := names.of_binding(binding):
                    found.add(name + attribute)
                elif binding.line == 0 and not attribute:
                    found.add(PARAMETER)
        elif isinstance(value, n.MemberExpr) and not names.of(value, home):
            pending.append((value.expr, home, f".{value.name}{attribute}"))
        elif parts := _parts(value):
            pending += [(part, home, attribute) for part in parts]
        elif isinstance(value, n.RefExpr | n.CallExpr | n.LambdaExpr):
            if isinstance(value, n.MemberExpr) and isinstance(value.expr, n.NameExpr):
                pending.append((value.expr, home, f".{value.name}{attribute}"))
            if isinstance(value, n.LambdaExpr) and isinstance(body := value.expr(), n.CallExpr):
                pending.append((body.callee, home, ""))
            if name := names.of(value, home):
                found.add(name + attribute)
    return found


def _item_sources(variable: n.NameExpr, binding: Binding) -> list[Binding]:
    return binding.scope.item_sources.get(variable.name, [])


def _parts(value: n.Expression) -> list[n.Expression | None]:
    parts: Iterable[n.Expression | None] = ()
    if isinstance(value, _HOLDERS):
        parts = CHILDREN[type(value)](value)
    elif isinstance(value, n.ConditionalExpr):
        parts = (value.if_expr, value.else_expr)
    elif isinstance(value, n.IndexExpr):
        parts = (value.base,)
    elif isinstance(value, n.CallExpr):
        if last_name(value) in _WRAPPERS:
            parts = value.args[:1] if last_name(value) == "partial" else value.args
        elif isinstance(value.callee, n.MemberExpr) and value.callee.name in _VIEWS:
            parts = (value.callee.expr,)
    return list(parts)

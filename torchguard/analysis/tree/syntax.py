"""Helpers for mypy's syntax nodes: children, call arguments, ``__main__`` guards, annotations."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mypy import nodes as n
from mypy import types as t

_Children = Callable[[Any], Iterable[n.Expression | None]]

# Compiled mypy refuses subclasses of its visitors, so children are listed here.
CHILDREN: dict[type, _Children] = {
    n.MemberExpr: lambda e: (e.expr,),
    n.CallExpr: lambda e: (e.callee, *e.args),
    n.OpExpr: lambda e: (e.left, e.right),
    n.ComparisonExpr: lambda e: e.operands,
    n.IndexExpr: lambda e: (e.base, e.index),
    n.SliceExpr: lambda e: (e.begin_index, e.end_index, e.stride),
    n.ConditionalExpr: lambda e: (e.cond, e.if_expr, e.else_expr),
    n.DictExpr: lambda e: [part for item in e.items for part in item],
    n.ListComprehension: lambda e: (e.generator,),
    n.SetComprehension: lambda e: (e.generator,),
    n.SuperExpr: lambda e: (e.call,),
    **dict.fromkeys((n.ListExpr, n.TupleExpr, n.SetExpr), lambda e: e.items),
    **dict.fromkeys(
        (n.UnaryExpr, n.StarExpr, n.AwaitExpr, n.YieldExpr, n.YieldFromExpr), lambda e: (e.expr,)
    ),
}

LITERAL_TYPES: dict[type, str] = {
    n.ListExpr: "builtins.list",
    n.ListComprehension: "builtins.list",
    n.DictExpr: "builtins.dict",
    n.DictionaryComprehension: "builtins.dict",
    n.SetExpr: "builtins.set",
    n.SetComprehension: "builtins.set",
}

NESTING_LIMIT = 3000  # About where Python 3.11 itself gives up.
UNKNOWN = "..."
MARKER = "torchguard-check"  # The plugin begins each module with a call of this.


def subexpressions(expr: n.Expression | None) -> Iterator[n.Expression]:
    """`expr` and all within it, but for the insides of lambdas and comprehensions."""
    stack = [expr]
    while stack:
        if (item := stack.pop()) is not None:
            yield item
            if children := CHILDREN.get(type(item)):
                stack.extend(children(item))


def require_shallow(expr: n.Expression | None) -> None:
    """Raises RecursionError past `NESTING_LIMIT`, which chains of calls or operators count for."""
    level = [expr]
    for _ in range(NESTING_LIMIT):
        level = [part for e in level if type(e) in CHILDREN for part in CHILDREN[type(e)](e)]
        if not level:
            return
    raise RecursionError


def last_name(expr: n.Expression) -> str:
    """``c`` for ``a.b.c`` and ``a.b.c()``."""
    if isinstance(expr, n.CallExpr):
        expr = expr.callee
    return expr.name if isinstance(expr, n.NameExpr | n.MemberExpr) else ""


def as_code(expr: n.Expression | None) -> str:
    """A name or a simple constant as it is written; UNKNOWN for the rest."""
    if isinstance(expr, n.NameExpr):
        return expr.name
    if isinstance(expr, n.MemberExpr) and (base := as_code(expr.expr)) != UNKNOWN:
        return f"{base}.{expr.name}"
    if isinstance(expr, n.IntExpr | n.FloatExpr):
        return repr(expr.value)
    if isinstance(expr, n.StrExpr) and expr.value.isprintable() and not {*'"\\'} & {*expr.value}:
        return f'"{expr.value}"'
    return UNKNOWN


def argument(call: n.CallExpr, position: int | None, *names: str) -> n.Expression | None:
    for index, (value, kind) in enumerate(zip(call.args, call.arg_kinds, strict=True)):
        if call.arg_names[index] in names or (kind == n.ARG_POS and index == position):
            return value
    return None


def has_unpacking(call: n.CallExpr) -> bool:
    return any(kind.is_star() for kind in call.arg_kinds)


def main_guard(test: n.Expression) -> bool | None:
    """The outcome of `test` that proves the module to be the running program, if one does."""
    if isinstance(test, n.OpExpr) and test.op == "and":
        return True if main_guard(test.left) or main_guard(test.right) else None
    if isinstance(test, n.ComparisonExpr) and len(test.operands) == 2:
        written = {as_code(part) for side in test.operands for part in subexpressions(side)}
        if {"__name__", '"__main__"'} <= written:
            return {"==": True, "in": True, "!=": False, "not in": False}.get(test.operators[0])
    return None


def typing_guard(test: n.Expression) -> bool | None:
    """The outcome of `test` that only a type checker sees, if there is one."""
    if isinstance(test, n.UnaryExpr) and test.op == "not":
        return False if last_name(test.expr) == "TYPE_CHECKING" else None
    if isinstance(test, n.OpExpr) and test.op == "and":
        return True if typing_guard(test.left) or typing_guard(test.right) else None
    return True if last_name(test) in ("TYPE_CHECKING", "MYPY") else None


def own_statements(tree: n.MypyFile) -> list[n.Statement]:
    """The module's statements without the marker."""
    match tree.defs[:1]:
        case [n.ExpressionStmt(expr=n.CallExpr(callee=n.NameExpr(name=name)))] if name == MARKER:
            return tree.defs[1:]
    return tree.defs


def base_expressions(node: n.ClassDef) -> list[n.Expression]:
    return [*node.base_type_exprs, *node.removed_base_type_exprs]


def return_annotation(node: n.FuncItem) -> str | None:
    """The dotted name that the annotation starts with, as written."""
    signature = node.unanalyzed_type
    return _written(signature.ret_type) if isinstance(signature, t.CallableType) else None


def variable_annotation(node: n.AssignmentStmt) -> str | None:
    return _written(node.unanalyzed_type)


def _written(annotation: t.Type | None) -> str | None:
    return annotation.name if isinstance(annotation, t.UnboundType) else None

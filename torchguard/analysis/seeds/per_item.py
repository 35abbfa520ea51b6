"""Whether a seed set in a dataset's ``__getitem__`` is the same for every item."""

from mypy import nodes as n

from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.tree.names import CONSTANT, assigned_value, bindings_of, source_expressions
from torchguard.analysis.tree.outline import Call, Namespace
from torchguard.analysis.tree.syntax import as_code, last_name

_SAME_IN_A_WORKER = {"get_worker_info", "initial_seed", "getpid", "get_rank", "int", "abs"}
_SET_UP = ("__init__", "__post_init__", "set_epoch", "set_seed")


def is_same_for_every_item(
    module: ResolvedModule, expr: n.Expression | None, scope: Namespace, depth: int = 0
) -> bool:
    """False where that cannot be told."""
    expr = assigned_value(expr, scope, module.outline)
    if isinstance(expr, n.OpExpr):
        parts = [expr.left, expr.right]
    elif isinstance(expr, n.ConditionalExpr):
        parts = [expr.cond, expr.if_expr, expr.else_expr]
    elif isinstance(expr, n.ComparisonExpr):
        parts = [side for side in expr.operands if as_code(side) != "None"]
    elif isinstance(expr, n.CallExpr) and last_name(expr) in _SAME_IN_A_WORKER:
        parts = expr.args
    elif isinstance(expr, n.MemberExpr) and as_code(expr.expr) == "self":
        bindings = bindings_of(expr, scope)
        if not bindings:
            return any(as_code(f.node.lvalues[0]) == expr.name for f in module.outline.fields)
        return all(b.scope.name in _SET_UP and _may_be_given(b.value) for b in bindings)
    elif isinstance(expr, n.NameExpr | n.MemberExpr) and _is_stored(module, expr.name):
        return False
    elif isinstance(expr, n.MemberExpr) and module.name_of(expr, scope) != CONSTANT:
        parts = [expr.expr] if expr.name in ("seed", "id") else []
        if not parts:
            return False
    else:
        return isinstance(expr, n.IntExpr) or module.name_of(expr, scope) == CONSTANT
    return depth < 8 and all(is_same_for_every_item(module, p, scope, depth + 1) for p in parts)


def _may_be_given(value: object) -> bool:
    """None as a seed asks for entropy."""
    return isinstance(value, n.Expression) and as_code(value) != "None"


def _is_stored(module: ResolvedModule, name: str) -> bool:
    stores = module.outline.stores
    return name in module.outline.varying or any(
        store.node.name == name and store.function.name not in _SET_UP for store in stores
    )


def is_occasional(call: Call, methods: set[Namespace], module: ResolvedModule) -> bool:
    """Whether a test around `call` reads the index, or what `methods` change: "already seeded"."""
    changed = {store.node.name for store in module.outline.stores if store.function in methods}
    changed |= {*call.function.parameters[1:], *call.function.outer_names}
    tests = (s.expr[0] for s, _ in call.context.branches if isinstance(s, n.IfStmt))
    parts = (part for test in tests for part, _ in source_expressions(test, call.context.scope))
    return any(
        (part.value if isinstance(part, n.StrExpr) else last_name(part)) in changed
        for part in parts
    )

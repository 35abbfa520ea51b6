"""Finds the changes to grad mode, autocast and the thread count that are never undone."""

from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.state.changes import AUTOCAST, GRAD_MODE, MODES, Change
from torchguard.analysis.state.module import Module
from torchguard.analysis.torch_facts.contexts import SELF_UNDOING
from torchguard.analysis.tree.names import assigned_value, source_expressions
from torchguard.analysis.tree.outline import Call, Namespace
from torchguard.analysis.tree.syntax import argument, as_code, last_name

_ONE_DEVICE = ("torch.cuda.", "torch.cpu.")
"""Their `autocast` takes `enabled` first."""


def lasting_modes(module: Module) -> Iterator[Change]:
    for change in module.restores.lasting:
        if change.switch in MODES and not change.through.endswith("__exit__"):
            context = _entered(change)
            if context is None or _stays_entered(module, change, context):
                yield change


def leaves_default(module: Module, change: Change) -> bool:
    """Whether it plainly turns gradients off, or autocast on."""
    if change.through.endswith("__enter__"):
        return True
    value = as_code(assigned_value(change.value, change.site.context.scope, module.outline))
    return (change.switch, value) in ((GRAD_MODE, "False"), (AUTOCAST, "True"))


def _entered(change: Change) -> n.Expression | None:
    """The `x` of ``x.__enter__()``."""
    callee = change.site.node.callee if isinstance(change.site, Call) else None
    is_entry = isinstance(callee, n.MemberExpr) and callee.name == "__enter__"
    return callee.expr if is_entry and isinstance(callee, n.MemberExpr) else None


def _stays_entered(module: Module, change: Change, context: n.Expression) -> bool:
    maker, site = change.through.removesuffix("().__enter__"), change.site
    parts = (part for part, _ in source_expressions(context, site.context.scope))
    made = next((part for part in parts if isinstance(part, n.CallExpr)), None)
    position = 2 if change.switch is AUTOCAST and not maker.startswith(_ONE_DEVICE) else 0
    if made and as_code(argument(made, position, "enabled", "mode")) == "False":
        return False
    if isinstance(context, n.CallExpr):
        return maker not in SELF_UNDOING
    name, function = as_code(context), site.function
    if maker in SELF_UNDOING and function.kind == "function" and name in function.bindings:
        return False  # It ends with the local variable that holds it.
    is_left = any(
        as_code(call.node.callee) == f"{name}.__exit__"
        for call in module.callees
        if call.function is not function and last_name(call.node) == "__exit__"
        if isinstance(context, n.MemberExpr) or name not in call.function.bindings
    )
    return not is_left and (module.config.strict or not _is_handed_on(module, function, name))


def _is_handed_on(module: Module, function: Namespace, name: str) -> bool:
    """Whoever gets the context, or its ``__exit__``, may leave it."""
    given = (value for call in module.calls_in[function] for value in call.node.args)
    stored = (store.value for store in module.outline.stores if store.function is function)
    values = (*given, *stored, *function.returns, *function.escaping_values)
    items = (i for v in values for i in (v.items if isinstance(v, n.TupleExpr) else [v]))
    return any(as_code(item) in (name, f"{name}.__exit__") for item in items)

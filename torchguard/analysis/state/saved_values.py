"""Whether a write puts back a value that was read from the same switch."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mypy import nodes as n

from torchguard.analysis.state.changes import Change
from torchguard.analysis.tree.names import origins
from torchguard.analysis.tree.outline import Scope
from torchguard.analysis.tree.syntax import argument, as_code
from torchguard.model.pytorch import names as known

if TYPE_CHECKING:
    from torchguard.analysis.state.module import Module


def writes_saved_value(module: "Module", change: Change) -> bool:
    """The value may be kept in a variable, on ``self``, or in a snapshot object."""
    if change.through in known.STREAM_RESTORERS:
        return True
    if not isinstance(change.value, n.NameExpr | n.MemberExpr | n.IndexExpr):
        return False
    switch = change.switch
    readers = {switch.attribute, switch.getter, known.OTHER_GETTERS.get(switch.name)} - {None}

    def was_read(value: n.Expression | None, scope: Scope) -> bool:
        parts = list(origins(value, scope))
        computed = any(isinstance(part, n.UnaryExpr | n.OpExpr) for part, _ in parts)
        return not computed and any(module.name_of(*part) in readers for part in parts)

    scope = change.site.context.scope
    given = list(_given_to_constructor(module, change.value, scope))
    return was_read(change.value, scope) or (bool(given) and all(was_read(*g) for g in given))


def _given_to_constructor(
    module: "Module", value: n.Expression, scope: Scope
) -> Iterator[tuple[n.Expression | None, Scope]]:
    """For ``self.name``: what the module passes for it, wherever it makes an instance."""
    owner = scope.owner_class
    if not (owner and isinstance(value, n.MemberExpr) and as_code(value.expr) == "self"):
        return
    name = value.name
    body = owner.node.defs.body if isinstance(owner.node, n.ClassDef) else ()
    fields = (s for s in body if isinstance(s, n.AssignmentStmt) and s.new_syntax)
    parameters = [as_code(field.lvalues[0]) for field in fields]
    if assigned := owner.attributes.get(name):
        _, stored, method, _ = assigned[0]
        if len(assigned) > 1 or method.name != "__init__" or not isinstance(stored, n.NameExpr):
            return
        name, parameters = stored.name, list(method.parameters[1:])
    if name in parameters:
        class_ = module.names.of_definition(owner)
        for call, callee in module.callees.items():
            if callee == class_:
                yield argument(call.node, parameters.index(name), name), call.context.scope

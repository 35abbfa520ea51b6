"""Recognises functions that seed torch's global generator."""

import ast
from collections.abc import Iterator

from torchguard.guard.source.locations import Location, own_nodes, statements
from torchguard.guard.source.names import definitions, qualify
from torchguard.model.torch_names import GLOBAL_SEEDERS

_SEEDERS = GLOBAL_SEEDERS | {
    "torchguard.seed",
    "torch.default_generator.manual_seed",
    "torch.random.default_generator.manual_seed",
}
_CALL_DEPTH = 2


def is_seeding_helper(where: Location, depth: int = _CALL_DEPTH) -> bool:
    """Whether the function seeds from a parameter, itself or through another helper."""
    if where.function is None:
        return False
    derived = _derived_from_parameters(where)
    return any(
        _mentions(call, derived) and _seeds(call, where, depth)
        for call in _calls(where)
        if call.args or call.keywords
    )


def seeds_everything(where: Location) -> bool:
    """Whether the function, or the top level, seeds the CPU anywhere."""
    return any(_seeds(call, where, _CALL_DEPTH) for call in _calls(where))


def _calls(where: Location) -> Iterator[ast.Call]:
    return (node for node in own_nodes(statements(where.body)) if isinstance(node, ast.Call))


def _seeds(call: ast.Call, where: Location, depth: int) -> bool:
    if qualify(call.func, where) in _SEEDERS:
        return True
    # Following every call would parse every module that the function uses.
    if depth == 0 or "seed" not in ast.unparse(call).lower():
        return False
    callees = definitions(call.func, where)
    return any(c.enclosing_class is None and is_seeding_helper(c, depth - 1) for c in callees)


def _derived_from_parameters(where: Location) -> set[str]:
    assert where.function is not None
    derived = {node.arg for node in ast.walk(where.function.args) if isinstance(node, ast.arg)}
    assignments = [
        node
        for node in own_nodes(statements(where.function))
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr)
    ]
    for node in sorted(assignments, key=lambda node: node.lineno):
        if node.value is not None and _mentions(node.value, derived):
            names = (name for name in ast.walk(node) if isinstance(name, ast.Name))
            derived.update(name.id for name in names if isinstance(name.ctx, ast.Store))
    return derived


def _mentions(node: ast.AST, names: set[str]) -> bool:
    return any(isinstance(part, ast.Name) and part.id in names for part in ast.walk(node))

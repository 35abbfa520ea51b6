"""Recognises functions that seed torch's global generator, and where a seed comes from."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache

from torchguard.guard.attribution.source.files import Function
from torchguard.guard.attribution.source.locations import Location, own_nodes, statements
from torchguard.guard.attribution.source.names import definitions, qualify
from torchguard.model.pytorch.names import GLOBAL_SEEDERS
from torchguard.model.spelling import last_word

_SEEDERS = GLOBAL_SEEDERS | {
    "torchguard.seed",
    "torch.default_generator.manual_seed",
    "torch.random.default_generator.manual_seed",
}
_CALL_DEPTH = 2
_ABOUT_SEEDS = re.compile(r"seed|random|rng|determin|reproduc|self\.", re.IGNORECASE)
_DRAWS = re.compile(r"rand|integers|urandom|uuid|time|^seed$", re.IGNORECASE)
_PROGRESS = re.compile("epoch|step|iter|index|idx|rank|checkpoint|ckpt|state", re.IGNORECASE)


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
    nodes = own_nodes(statements(where.body))
    return any(qualify(node, where) in _SEEDERS for node in nodes) or any(
        _seeds(call, where, _CALL_DEPTH) for call in _calls(where)
    )


def is_drawn(where: Location) -> bool:
    """A seed drawn on the spot is set twice to give an image and its mask the same transform."""
    return any(isinstance(n, ast.Call) and _DRAWS.search(last_word(n)) for n in _sources(where))


def is_varying(where: Location) -> bool:
    """Whether it is computed from a variable, or names progress or saved state."""
    for node in _sources(where):
        computes = isinstance(node, ast.BinOp | ast.Call | ast.Subscript)
        names = (part.id for part in _names_in(node))
        if (computes and not all(map(str.isupper, names))) or _PROGRESS.search(last_word(node)):
            return True
    return False


def _sources(where: Location) -> list[ast.AST]:
    return _sources_of(where.chain[-1], where.body)


@lru_cache(maxsize=1024)
def _sources_of(call: ast.AST, body: Function | ast.Module) -> list[ast.AST]:
    """The parts of the call's arguments, and of what this function assigns to them."""
    if not isinstance(call, ast.Call):
        return []
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    spellings = set(map(ast.unparse, arguments))
    for node in own_nodes(statements(body)):
        if isinstance(node, ast.Assign) and spellings.intersection(map(ast.unparse, node.targets)):
            arguments.append(node.value)
    return list(own_nodes(arguments))


def _names_in(node: ast.AST) -> Iterator[ast.Name]:
    return (part for part in ast.walk(node) if isinstance(part, ast.Name))


def _calls(where: Location) -> Iterator[ast.Call]:
    return (node for node in own_nodes(statements(where.body)) if isinstance(node, ast.Call))


def _seeds(call: ast.Call, where: Location, depth: int) -> bool:
    if qualify(call.func, where) in _SEEDERS:
        return True
    # Following every call would parse every module that the function uses.
    if depth == 0 or not _ABOUT_SEEDS.search(ast.unparse(call)):
        return False
    return any(is_seeding_helper(callee, depth - 1) for callee in definitions(call.func, where))


def _derived_from_parameters(where: Location) -> set[str]:
    assert where.function is not None
    derived = {node.arg for node in ast.walk(where.function.args) if isinstance(node, ast.arg)}
    assignments = [
        node
        for node in own_nodes(statements(where.function))
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr | ast.For)
    ]
    for node in sorted(assignments, key=lambda node: node.lineno):
        value, bound = (node.iter, node.target) if isinstance(node, ast.For) else (node.value, node)
        if value is not None and _mentions(value, derived):
            derived.update(name.id for name in _names_in(bound) if isinstance(name.ctx, ast.Store))
    return derived


def _mentions(node: ast.AST, names: set[str]) -> bool:
    return any(part.id in names for part in _names_in(node))

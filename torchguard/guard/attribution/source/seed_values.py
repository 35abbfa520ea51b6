"""Where the seed of a call comes from, as far as its function shows."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache

from torchguard.guard.attribution.source.locations import Location, own_nodes, statements
from torchguard.guard.attribution.source.names import last_name

_DRAWS = re.compile(r"rand|integers|urandom|uuid|time|^seed$", re.IGNORECASE)
_PROGRESS = re.compile("epoch|step|iter|index|idx|rank|checkpoint|ckpt|state", re.IGNORECASE)


@lru_cache(maxsize=1024)
def is_drawn(where: Location) -> bool:
    """A seed drawn on the spot is set twice to give an image and its mask the same transform."""
    return any(isinstance(n, ast.Call) and _DRAWS.search(last_name(n)) for n in _sources(where))


@lru_cache(maxsize=1024)
def is_varying(where: Location) -> bool:
    """Whether it is computed from a variable, or names progress or saved state."""
    for node in _sources(where):
        computes = isinstance(node, ast.BinOp | ast.Call | ast.Subscript)
        names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
        if (computes and not all(map(str.isupper, names))) or _PROGRESS.search(last_name(node)):
            return True
    return False


def _sources(where: Location) -> Iterator[ast.AST]:
    """The parts of the call's arguments, and of what this function assigns to them."""
    call = where.chain[-1]
    if not isinstance(call, ast.Call):
        return
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    spellings = set(map(ast.unparse, arguments))
    yield from own_nodes(arguments)
    for node in own_nodes(statements(where.body)):
        if isinstance(node, ast.Assign) and spellings.intersection(map(ast.unparse, node.targets)):
            yield from own_nodes([node.value])

"""Describes the first step that differs from the traces alone: which tensors, and by how much."""

from itertools import takewhile

from torchguard.repro.compare.result import FirstDifference
from torchguard.repro.compare.settings import state_differences
from torchguard.repro.compare.steps import (
    ProcessPair,
    Row,
    differing,
    differing_generators,
    differs,
    distance,
    drawn_from,
)
from torchguard.repro.protocol.origins import Kind

ROUNDING = 1e-2
"""About the precision of bfloat16."""
_LOSS_ROUNDING = 1e-5


def describe(pair: ProcessPair, row: Row) -> FirstDifference:
    x, y = row
    quantities = differing(x, y)
    clues: dict[Kind, str] = {}
    if quantities[0] == "initial":
        clues["weights"] = ""
    if names := differing_generators(row, drawn_from(pair.rows)):
        clues["generator"] = f"The global generator of {' and of '.join(names)} differs after it."
    if differs(x, y, "batch"):
        clues["data"] = "Its batch differs."
    if any(found.what != "seed" for found in state_differences(row)):
        clues["setting"] = ""
    sentences = [*clues.values(), _earlier_call(pair, row)]
    if "data" not in clues and "batch" in x.fingerprints and "batch" in y.fingerprints:
        sentences.append("Its batch is equal.")
    kind: Kind = next(iter(clues)) if clues else "operation"
    return FirstDifference(
        x.number,
        y.number,
        pair.a.unit,
        pair.a.rank,
        quantities[0],
        _size(row),
        x.place or y.place,
        kind,
        tuple(filter(None, sentences)),
    )


def _size(row: Row) -> float | None:
    sizes = {name: size for name in differing(*row) if (size := distance(*row, name))}
    # The losses of unrelated batches are often close. Their gradients are not.
    # Nor does any one update, however wrong, move the parameters far.
    is_misleading = sizes.keys() in ({"loss"}, {"parameters"})
    if is_misleading and _LOSS_ROUNDING < max(sizes.values()) <= ROUNDING:
        return None
    return max(sizes.values(), default=None)


def _earlier_call(pair: ProcessPair, row: Row) -> str:
    if pair.a.unit == "call" or pair.resumed or row[0].number > 1:
        return ""
    calls = zip(pair.a.steps("call"), pair.b.steps("call"), strict=False)
    for x, y in takewhile(lambda call: call[0].time <= row[0].time, calls):
        if differing(x, y):
            return f"The outputs of module call {x.number} differ before it."
    return ""

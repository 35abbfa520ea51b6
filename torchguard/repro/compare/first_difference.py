"""Describes the first step that differs from the traces alone: which tensors, and by how much."""

from torchguard.repro.compare.result import DifferingResult, FirstDifference
from torchguard.repro.compare.settings import state_differences
from torchguard.repro.compare.steps import (
    ProcessPair,
    Row,
    differing,
    differing_generators,
    differs,
    distance,
    drawn_from,
    have_one_form,
)
from torchguard.repro.protocol.origins import Kind

_PLACES = {"evaluation": "returned_at", "saved": "saved_at"}
_NAMED = 3


def describe(pair: ProcessPair, row: Row) -> FirstDifference:
    x, y = row
    quantities = differing(x, y)
    clues: dict[Kind, str] = {}
    if quantities[0] == "initial":
        clues["weights"] = ""
    elif differs(x, y, "held") and have_one_form(x, y, "held") and not pair.resumed:
        names = _result(row, "held").names
        which = f": {listed(names)}" if names else ""
        clues["weights"] = f"The model's weights differ when it is first called{which}."
    if generators := differing_generators(row, drawn_from(pair.rows)):
        listing = " and of ".join(generators)
        clues["generator"] = f"The global generator of {listing} differs after it."
    is_of_batch = quantities[0] in ("initial", "outputs", "loss", "metrics", "gradients")
    if is_of_batch and differs(x, y, "batch"):
        clues["data"] = "The input batches differ."
    if any(found.what != "seed" for found in state_differences(row)):
        clues["setting"] = ""
    sentences = [*clues.values()]
    if is_of_batch and x.digest("batch") and x.digest("batch") == y.digest("batch"):
        sentences.append(_what_is_equal(row, quantities))
    kind: Kind = next(iter(clues)) if clues else "operation"
    key = _PLACES.get(quantities[0], "at")
    return FirstDifference(
        x.number,
        y.number,
        pair.a.unit,
        pair.a.rank,
        tuple(_result(row, name) for name in quantities),
        x.place_of(key) or y.place_of(key) or x.place or y.place,
        kind,
        tuple(filter(None, sentences)),
        (x.loss, y.loss),
        x.is_after_last,
    )


def listed(names: tuple[str, ...]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def _result(row: Row, name: str) -> DifferingResult:
    one, other = (step.fingerprints[name].parts if step.digest(name) else {} for step in row)
    # A name that only one run has was perhaps changed, and its tensor not.
    shared = [key for key in one if key in other] if one and other else [*one, *other]
    is_known = bool(one and other) or not all(step.digest(name) for step in row)
    names = tuple(key for key in shared if is_known and one.get(key) != other.get(key))
    return DifferingResult(
        name, distance(*row, name), have_one_form(*row, name), names, len(shared)
    )


def _what_is_equal(row: Row, quantities: list[str]) -> str:
    """Labels seldom pass through the model, so nothing is said of the batch as a whole."""
    x, y = row
    if "loss" in quantities and x.digest("outputs") and x.digest("outputs") == y.digest("outputs"):
        return "The model's inputs and outputs are equal, so it enters by the labels or the loss."
    return "The tensors that the model is given are equal."

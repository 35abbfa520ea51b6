"""What the traces alone say about a parting. Batches and generators explain; they never decide."""

from itertools import pairwise, takewhile

from torchguard.diff.result import Kind, Parting
from torchguard.diff.settings import state_differences
from torchguard.diff.steps import ProcessPair, Row, differing, differs, distance


def describe(pair: ProcessPair, row: Row) -> Parting:
    x, y = row
    quantities = differing(x, y)
    # The losses of unrelated batches are often close. Their gradients are not.
    size = max(filter(None, (distance(x, y, name) for name in quantities)), default=None)
    clues: dict[Kind, str] = {}
    if quantities[0] == "initial":
        clues["weights"] = ""
    if generators := _generators(pair, row):
        clues["generator"] = f"The state of {' and of '.join(generators)} differs after it."
    if differs(x, y, "batch"):
        clues["data"] = "Its batch differs."
    if any(found.what != "seed" for found in state_differences(row)):
        clues["setting"] = ""
    sentences = [*clues.values(), _earlier_call(pair, row)]
    if "data" not in clues and "batch" in x.prints and "batch" in y.prints:
        sentences.append("Its batch is equal.")
    kind: Kind = next(iter(clues)) if clues else "operation"
    return Parting(
        x.number,
        y.number,
        pair.a.unit,
        pair.a.rank,
        quantities[0],
        size,
        x.place or y.place,
        kind,
        tuple(filter(None, sentences)),
    )


def _generators(pair: ProcessPair, row: Row) -> list[str]:
    """Those that differ and are drawn from. One that is unseeded and unused differs too."""
    ours, theirs = (step.generators for step in row)
    return [
        f"the {name} generator"
        for name in ours
        if ours[name] != theirs.get(name, ours[name])
        and any(
            before.generators.get(name) != after.generators.get(name)
            for earlier, later in pairwise(pair.rows)
            for before, after in zip(earlier, later, strict=True)
        )
    ]


def _earlier_call(pair: ProcessPair, row: Row) -> str:
    if pair.a.unit == "call" or pair.resumed or row[0].number > 1:
        return ""
    calls = zip(pair.a.steps("call"), pair.b.steps("call"), strict=False)
    for x, y in takewhile(lambda call: call[0].time <= row[0].time, calls):
        if differing(x, y):
            return f"The outputs of module call {x.number} differ before it."
    return ""

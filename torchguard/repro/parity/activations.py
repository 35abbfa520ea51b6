"""Measures how modules' inputs and outputs differ, however the rows were split into calls."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchguard.repro.parity.result import LIMIT, Distance, Stage
from torchguard.repro.parity.sketched_run import ModelCall, ModuleValue, ValueKey, added, alike
from torchguard.repro.protocol.sketches import EPSILON

Calls = Sequence[ModelCall]


class ValuePair(NamedTuple):
    key: ValueKey
    distance: Distance
    old: list[ModuleValue]
    new: list[ModuleValue]

    @property
    def is_outermost(self) -> bool:
        return self.old[0].is_outermost or self.new[0].is_outermost

    @property
    def is_result(self) -> bool:
        return self.is_outermost and self.key.side == "out"

    @property
    def rows(self) -> tuple[int, int]:
        return sum(value.rows for value in self.old), sum(value.rows for value in self.new)


def value_pairs(old: Calls, new: Calls, step: int, stage: Stage) -> list[ValuePair]:
    """Those that both have, in the old program's order. They compare the mean of the rows."""
    ours, theirs = by_key(old), by_key(new)
    pairs = []
    for key, values in ours.items():
        # Nothing says how the scalars of several calls are to be weighted.
        if key in theirs and (key.width or len(values) == len(theirs[key])):
            distance = Distance(step, stage, key.module, *_gap_and_floor(values, theirs[key]))
            pairs.append(ValuePair(key, distance, values, theirs[key]))
    return pairs


def by_key(calls: Calls) -> dict[ValueKey, list[ModuleValue]]:
    is_whole, found = all(call.is_whole for call in calls), dict[ValueKey, list[ModuleValue]]()
    for value in (value for call in calls for value in call.values):
        if is_whole or value.is_outermost:
            found.setdefault(value.key, []).append(value)
    return found


def with_equal_rows(old: Calls, new: Calls) -> Iterator[tuple[Calls, Calls]]:
    """Ever longer beginnings in which both models have returned equally many rows."""
    results = (p.key for p in value_pairs(old, new, 0, "forward") if p.is_result)
    if key := max(results, key=lambda key: key.width > 0, default=None):
        theirs = _ends(new, key)
        for rows, end in _ends(old, key).items():
            if rows in theirs:
                yield old[:end], new[: theirs[rows]]


def first_changed(pairs: list[ValuePair]) -> tuple[ValuePair, str | None] | None:
    """The first that no enclosing module makes good, and the module to blame; None for the data."""
    outputs: dict[str, list[Distance]] = {}
    for pair in (pair for pair in pairs if pair.key.side == "out" and pair.key.width):
        outputs.setdefault(pair.key.module, []).append(pair.distance)
    mended = {m for m, all in outputs.items() if all and max(map(_ratio, all)) < LIMIT / 30}
    for place, pair in enumerate(pairs):
        module = pair.key.module
        around = [name for name in _parents(module) if name in outputs]
        if not pair.distance.is_changed or mended.intersection([module, *around]):
            continue
        if pair.key.side == "out":
            if pair.key.width or module not in outputs:
                return pair, module
        elif pair.key.width:
            is_first = not any(earlier.key.side == "out" for earlier in pairs[:place])
            return pair, None if is_first and pair.is_outermost else next(iter(around), "")
    return None


def _gap_and_floor(old: list[ModuleValue], new: list[ModuleValue]) -> tuple[float, float]:
    x, y = (added([value.sketch for value in values]) for values in (old, new))
    m, n = (sum(value.rows for value in values) for values in (old, new))
    scale = max(x.size / m, y.size / n) or 1.0
    ours, theirs = alike([a / m for a in x.sums], [b / n for b in y.sums])
    # The squares show what the sum of the rows hides, as after a batch norm.
    spreads = x.size / math.sqrt(m), y.size / math.sqrt(n)
    gap = max(math.dist(ours, theirs) / scale, abs(spreads[0] - spreads[1]) / (max(spreads) or 1))
    return gap if x.is_finite and y.is_finite else math.inf, max(x.noise / m / scale, EPSILON)


def _ends(calls: Calls, key: ValueKey) -> dict[int, int]:
    ends, rows = {}, 0
    for end, call in enumerate(calls, 1):
        if more := sum(value.rows for value in call.values if value.key == key):
            ends[rows := rows + more] = end
    return ends


def _parents(module: str) -> Iterator[str]:
    """Innermost first."""
    while module:
        yield (module := module.rpartition(".")[0])


def _ratio(distance: Distance) -> float:
    return distance.distance / distance.floor

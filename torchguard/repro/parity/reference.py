"""The reference: one program's sketches, cut down to what can be committed.

Whatever decides a verdict stays, with fewer sums. Only what locates a difference is ever left out.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from torchguard.records.grouping import grouped
from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.parity.sketched_run import (
    ModelCall,
    ModuleValue,
    Sketch,
    SketchedRun,
    ValueKey,
    WeightSketch,
    added,
    folded,
)

_SMALL = 64
"""Several sums of fewer numbers would say too much about each."""
_TINY = 8
"""Of fewer numbers, so would the norm."""
_SINGLE_CALLS = 4
_FIRST = 1, "gradients"


@dataclass(frozen=True)
class Reference:
    last: ComparedRun
    """The run that it was made from. A file does not keep it: commands hold paths and secrets."""
    steps: int
    lifted: SketchedRun
    """With its noise."""
    own: SketchedRun


class ReferenceDetail(NamedTuple):
    sums: int
    whole_calls: float
    """So many merged calls keep their inner modules, the training steps first."""


def reduced(reference: Reference, detail: ReferenceDetail) -> Reference:
    lifted, own = _reduced(reference.lifted, detail), _reduced(reference.own, ReferenceDetail(2, 0))
    # Enough for `own_distance`: the first gradients and outputs, and signs of an overflow.
    overflows = [at for at, held in own.weights.items() if not _are_finite(held)]
    own.weights = {at: own.weights[at] for at in own.weights if at in (_FIRST, *overflows[:1])}
    own.calls = {
        when: calls
        for when, calls in own.calls.items()
        if when == (1, own.steps > 0)
        or not all(value.sketch.is_finite for call in calls for value in call.values)
    }
    return Reference(ComparedRun(""), reference.steps, lifted, own)


def _are_finite(tensors: dict[str, WeightSketch]) -> bool:
    return all(weight.by_place.is_finite for weight in tensors.values())


def _reduced(run: SketchedRun, detail: ReferenceDetail) -> SketchedRun:
    weights = {
        at: {name: _weight(weight, detail.sums) for name, weight in tensors.items()}
        for at, tensors in run.weights.items()
    }
    kept, left = replace(run, weights=weights, calls={}, places={}), detail.whole_calls
    for when in sorted(run.calls, key=lambda when: (not when[1], when[0])):
        calls, is_whole = run.calls[when], True
        groups = list(_beginnings(calls)) if when[0] > run.steps else [calls]
        # The judge adds up the sketches of one key, so its smallest tensor sets their length.
        numbers: dict[ValueKey, int] = {}
        for same in (same for group in groups for same in _by_key(group)):
            key, count = same[0].key, sum(v.rows * max(v.key.width, 1) for v in same)
            numbers[key] = min(count, numbers.get(key, count))
        for group in groups:
            is_whole = is_whole and left > 0 and all(call.is_whole for call in group)
            left -= is_whole
            wanted = [same for same in _by_key(group) if is_whole or same[0].is_outermost]
            values = [v for same in wanted for v in _merged(same, numbers[same[0].key], detail)]
            kept.calls.setdefault(when, []).extend(
                in_place_of(ModelCall(values, is_whole), len(group))
            )
    return kept


def in_place_of(merged: ModelCall, count: int) -> list[ModelCall]:
    """Empty calls keep the number of calls."""
    return [ModelCall([], merged.is_whole)] * (count - 1) + [merged]


def _weight(weight: WeightSketch, count: int) -> WeightSketch:
    def short(sketch: Sketch, count: int) -> Sketch:
        size, noise = _rounded_up(sketch.size, 6), _rounded_up(sketch.noise, 2)
        return Sketch(folded(sketch.sums, count), size, noise, sketch.is_finite)

    by_place = short(weight.by_place, count if math.prod(weight.shape) >= _SMALL else 1)
    return WeightSketch(by_place, weight.by_value and short(weight.by_value, 1), weight.shape)


def _beginnings(calls: list[ModelCall]) -> Iterator[list[ModelCall]]:
    """After the last step a run may be stopped anywhere, so the judge needs places to cut at."""
    start = 0
    keys = [[value.key for value in call.values if value.is_outermost] for call in calls]
    for end in range(1, len(calls) + 1):
        is_round = end <= _SINGLE_CALLS or end.bit_count() == 1
        if is_round or keys[end : end + 1] != [keys[end - 1]]:
            yield calls[start:end]
            start = end


def _by_key(calls: list[ModelCall]) -> Iterable[list[ModuleValue]]:
    return grouped((value for call in calls for value in call.values), lambda value: value.key)


def _merged(values: list[ModuleValue], numbers: int, detail: ReferenceDetail) -> list[ModuleValue]:
    key, is_outermost = values[0].key, values[0].is_outermost
    total, is_result = added([v.sketch for v in values]), is_outermost and key.side == "out"
    if numbers >= _TINY or is_result:
        sums = folded(total.sums, detail.sums if numbers >= _SMALL else int(is_result))
        sketch = Sketch(sums, total.size, _rounded_up(total.noise, 2), total.is_finite)
    elif is_outermost:  # It never differs. Its width still tells whether the rows correspond.
        sketch = Sketch([], 0.0, math.inf)
    else:
        return []
    merged = ModuleValue(key, is_outermost, sum(value.rows for value in values), sketch, None)
    # Scalars are compared only where there are equally many.
    empty = replace(merged, rows=0, sketch=Sketch([0.0] * len(sketch.sums), 0.0))
    return [merged] + [empty] * (0 if key.width else len(values) - 1)


def _rounded_up(number: float, bits: int) -> float:
    """A scale needs few digits, and the rest would not compress."""
    if not math.isfinite(number):
        return number
    fraction, exponent = math.frexp(number)
    return math.ldexp(math.ceil(fraction * 2**bits), exponent - bits)

"""Walks back from a value that differs to the operation at which the two programs part."""

import math
from bisect import bisect_left
from typing import NamedTuple

from torchguard.model.findings import Place
from torchguard.repro.parity.activations import Calls, ValuePair
from torchguard.repro.parity.sketched_run import ModuleValue
from torchguard.repro.protocol.sketches import OperationEntry

_EQUAL = 1e-10


class PartingLine(NamedTuple):
    place: Place
    draws: bool


class _Operation(NamedTuple):
    entry: OperationEntry
    moments: list[tuple[float, float]]
    """Over all micro-batches and ranks; and of the first alone, for what uses only weights."""


def parting_lines(
    pair: ValuePair, old: Calls, new: Calls
) -> tuple[PartingLine | None, PartingLine | None]:
    """In the old and the new program. None where its operations were not seen, as when compiled."""
    ours, theirs = _operations(old, pair.old[0]), _operations(new, pair.new[0])
    if not (ours and theirs):
        return None, None
    # In batches of another size, the same draws fall on other rows.
    shifts = pair.old[0].rows != pair.new[0].rows
    return _walk(pair.old[0], ours, theirs, shifts), _walk(pair.new[0], theirs, ours, shifts)


def _operations(calls: Calls, value: ModuleValue) -> list[_Operation]:
    """Of the call that holds `value`, with those of like calls added."""
    holder = next(call for call in calls if any(each is value for each in call.values))
    first = holder.operations[0] if holder.operations else []
    names = [entry["name"] for entry in first]
    like = [run for call in calls for run in call.operations if [e["name"] for e in run] == names]
    found = []
    for entries in zip(*like, strict=True):
        magnitudes, squares = zip(*(entry["moments"] for entry in entries), strict=True)
        moments = [(math.fsum(magnitudes), math.fsum(squares)), (magnitudes[0], squares[0])]
        found.append(_Operation(entries[0], moments))
    return found


def _walk(
    value: ModuleValue, own: list[_Operation], other: list[_Operation], shifts: bool
) -> PartingLine | None:
    known = sorted(moments for operation in other for moments in operation.moments)

    def has_counterpart(operation: _Operation) -> bool:
        for magnitudes, squares in () if shifts and operation.entry["draws"] else operation.moments:
            start = bisect_left(known, (magnitudes * (1 - _EQUAL),))
            end = bisect_left(known, (magnitudes * (1 + _EQUAL), math.inf))
            if any(math.isclose(squares, near, rel_tol=_EQUAL) for _, near in known[start:end]):
                return True
        return False

    waiting, seen, origins = [value.operation], set[int | None]([None]), []
    while waiting:
        if (place := waiting.pop()) not in seen and place is not None:
            seen.add(place)
            strangers = [i for i in own[place].entry["inputs"] if not has_counterpart(own[i])]
            waiting += strangers
            origins += [] if strangers else [place]
    entry = own[min(origins)].entry if origins else None
    if not (entry and (at := entry["at"])):
        return None
    return PartingLine(Place(at["path"], at["line"]), any(own[i].entry["draws"] for i in origins))

"""Pairs two programs' parameters and buffers, and measures how their sketches differ."""

import math
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from torchguard.repro.parity.result import LIMIT, Distance, Stage
from torchguard.repro.parity.sketched_run import (
    Sketch,
    SketchedRun,
    WeightSketch,
    WeightStage,
    added,
    alike,
)
from torchguard.repro.protocol.sketches import EPSILON

_EQUAL = 1e-11
_STAGES: dict[WeightStage, Stage] = {
    "initial": "weights",
    "unclipped": "gradients",
    "gradients": "gradients",
    "update": "update",
    "buffers": "buffers",
}


class WeightGroup(NamedTuple):
    """Tensors that hold the same weights in both programs."""

    old: list[str]
    new: list[str]
    by_value: bool = False

    @property
    def name(self) -> str:
        names = [*self.new, *self.old]
        if len(set(names)) == 1 or len(self.old) == len(self.new) == 1:
            return names[0]
        parts = zip(*(name.split(".") for name in names), strict=False)
        return ".".join([*(same[0] for same in takewhile(lambda p: len(set(p)) == 1, parts)), "*"])


class WeightPair(NamedTuple):
    distance: Distance
    old: Sketch
    new: Sketch


def groups_of(old: SketchedRun, new: SketchedRun) -> list[WeightGroup]:
    """By name where the initial values agree; else by those values, as a whole or one by one."""
    groups, rest = [], WeightGroup([], [], by_value=True)
    for ours, theirs in _with_equal_values(old, new):
        if set(ours) != set(theirs) and len(ours) == len(theirs):
            groups.append(WeightGroup(ours, theirs))  # Renamed. Zero biases are all alike.
            continue
        groups += [WeightGroup([name], [name]) for name in ours if name in theirs]
        rest.old.extend(name for name in ours if name not in theirs)
        rest.new.extend(name for name in theirs if name not in ours)
    # Those of one name that are no rearrangement of each other simply start from other values.
    for name in [name for name in rest.old if name in rest.new]:
        x, y = old.initial[name], new.initial[name]
        if x.shape == y.shape and not _are_equal(x.by_value, y.by_value):
            groups.append(WeightGroup([name], [name]))
            rest.old.remove(name)
            rest.new.remove(name)
    for names, run in ((rest.old, old), (rest.new, new)):
        trained = {
            name for at, held in run.weights.items() if at[1] == "gradients" for name in held
        }
        names[:] = [name for name in names if name in trained]
    order = {name: place for place, name in enumerate(old.initial)}
    groups += [rest] if rest.old or rest.new else []
    return sorted(groups, key=lambda group: min((order[n] for n in group.old), default=len(order)))


def weight_pairs(
    old: SketchedRun, new: SketchedRun, groups: list[WeightGroup], step: int, stage: WeightStage
) -> list[WeightPair]:
    """What only one program has counts as zero in the other."""
    ours, theirs = (run.weights.get((step, stage), {}) for run in (old, new))
    typical = _typical(ours)
    pairs = []
    for group in groups:
        held = (
            [ours[n] for n in group.old if n in ours],
            [theirs[n] for n in group.new if n in theirs],
        )
        x, y = (_total(each, group.by_value) for each in held)
        if x or y:
            x, y = x or _zero(y), y or _zero(x)
            # A gradient that is zero on paper, as a bias's before a norm, is all rounding.
            count = sum(math.prod(weight.shape) for weight in held[0] or held[1])
            scale = max(x.size, y.size, typical * math.sqrt(count) * (stage != "initial")) or 1.0
            gap = x.distance(y) / scale if x.is_finite and y.is_finite else math.inf
            floor = max(x.noise / scale, EPSILON)
            pairs.append(
                WeightPair(Distance(max(step, 1), _STAGES[stage], group.name, gap, floor), x, y)
            )
    return pairs


def common_factor(pairs: list[WeightPair]) -> float | None:
    """The one by which every new tensor is the old one's multiple, if there is one."""
    sums = [alike(pair.old.sums, pair.new.sums) for pair in pairs]
    squares = math.fsum(a * a for ours, _ in sums for a in ours)
    if not squares:
        return None
    factor = math.fsum(a * b for both in sums for a, b in zip(*both, strict=True)) / squares
    for pair, (ours, theirs) in zip(pairs, sums, strict=True):
        left = math.dist([factor * a for a in ours], theirs)
        if not left <= LIMIT * max(1, abs(factor)) * max(pair.old.noise, EPSILON * pair.old.size):
            return None
    return factor


def _with_equal_values(old: SketchedRun, new: SketchedRun) -> Iterator[tuple[list[str], list[str]]]:
    classes: dict[object, list[tuple[Sketch, tuple[list[str], list[str]]]]] = {}
    for side, run in enumerate((old, new)):
        for name, weight in run.initial.items():
            known = classes.setdefault((weight.shape, name in run.buffers), [])
            names = next((names for s, names in known if _are_equal(s, weight.by_place)), None)
            if names is None:
                known.append((weight.by_place, names := ([], [])))
            names[side].append(name)
    return (names for known in classes.values() for _, names in known)


def _are_equal(x: Sketch | None, y: Sketch | None) -> bool:
    return x is not None and y is not None and x.distance(y) <= _EQUAL * max(x.size, y.size)


def _total(weights: list[WeightSketch], by_value: bool) -> Sketch | None:
    parts = [part for w in weights if (part := w.by_value if by_value else w.by_place)]
    return added(parts) if parts else None


def _zero(like: Sketch | None) -> Sketch:
    assert like
    return Sketch([0.0] * len(like.sums), 0.0)


def _typical(tensors: dict[str, WeightSketch]) -> float:
    count = sum(math.prod(weight.shape) for weight in tensors.values())
    return math.hypot(*(w.by_place.size for w in tensors.values())) / math.sqrt(count or 1)

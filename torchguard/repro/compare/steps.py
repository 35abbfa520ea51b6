"""Aligns the steps of two processes, and walks them up to the first that differs."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, product
from typing import Literal, TypeAlias

from torchguard.repro.compare.result import CurvePoint
from torchguard.repro.compare.traces import QUANTITIES, ProcessTrace, TracedStep
from torchguard.repro.protocol.trace import Quantity

WINDOW = 8
"""How many steps are kept from the start, from before the first difference and from after it."""

_MOST_POINTS = 1024
_OF_EVERY_STEP = frozenset({"initial", "loss", "gradients", "parameters"})
_CHANGED = ("buffers", "weights")
"""A step holds those that have changed, so to lack them is to differ."""
_INCIDENTAL = ("outputs", "metrics", "saved")
"""Equal training may return, log and save other things. They count where they have one form."""
_AROUND_A_RESUME = ("evaluation", "samples", "metrics", "saved", *_CHANGED)
"""A resumed run's first step lacks what the step before left behind."""

Row: TypeAlias = tuple[TracedStep, TracedStep]


class ProcessPair:
    """Two processes that have steps of one unit."""

    def __init__(self, a: ProcessTrace, b: ProcessTrace) -> None:
        self.a, self.b = a, b
        self.resumed: Literal["a", "b"] | None = None
        self.skipped_a = self.skipped_b = 0
        """The steps that came before the other run's first."""
        self.is_joined = self._join()
        self.common = min(self.lengths) if self.is_joined else 0
        self.first_difference: Row | None = None
        self.agreed = 0
        self.incomplete: tuple[int, str] | None = None
        """The first step that lacks a fingerprint, and of what."""
        self.first_nan: tuple[int, str] | None = None
        self.unmatched: dict[Quantity, int] = {}
        """The first step at which only one run has a result, or has it in another form."""
        self.unseen_draws: TracedStep | None = None
        """The first step in which they sampled outside torch, from other states."""
        self.curve: list[CurvePoint] = []
        self.rows = self._walk() if self.is_joined else []

    @property
    def lengths(self) -> tuple[int, int]:
        return self.a.count - self.skipped_a, self.b.count - self.skipped_b

    def _join(self) -> bool:
        if self.a.version != self.b.version:
            return False
        if self.a.unit != "optimizer":
            return True
        x, y = next(self.a.steps()), next(self.b.steps())
        initials = x.digest("initial"), y.digest("initial")
        is_equal = _OF_EVERY_STEP.isdisjoint(differing(x, y))
        if is_equal or (None not in initials and _start(x) == _start(y)):
            return True
        if skipped := _steps_before(y, self.a):
            self.resumed, self.skipped_a = "b", skipped
        elif skipped := _steps_before(x, self.b):
            self.resumed, self.skipped_b = "a", skipped
        elif differs(x, y, "initial"):
            signs = (x.resumed, x.loaded), (y.resumed, y.loaded)
            # Loading alone is what every program with pretrained weights does.
            if signs[0] != signs[1] or all(signs[0]):
                self.resumed = "a" if signs[0] > signs[1] else "b"
                return False
        return True

    def _rows(self) -> Iterator[Row]:
        rows = zip(
            islice(self.a.steps(), self.skipped_a, None),
            islice(self.b.steps(), self.skipped_b, None),
            strict=False,
        )
        for row in islice(rows, 1 if self.resumed else 0):
            for step, name in product(row, _AROUND_A_RESUME):
                step.fingerprints.pop(name, None)
            yield row
        yield from rows
        x, y = self.a.after_last, self.b.after_last
        if x and y and self.a.ending == self.b.ending and len(set(self.lengths)) == 1:
            yield x, y

    def _walk(self) -> list[Row]:
        head: list[Row] = []
        recent: deque[Row] = deque(maxlen=WINDOW)
        tail: list[Row] = []
        stride = -(-self.common // _MOST_POINTS)
        for index, row in enumerate(self._rows()):
            if not self.first_difference and differing(*row):
                self.first_difference = row
            if not self.first_difference:
                (head if len(head) < WINDOW else recent).append(row)
                self._count_equal(*row)
            elif len(tail) <= WINDOW:
                tail.append(row)
            is_marked = row is self.first_difference or index == self.common - 1
            if not row[0].is_after_last and (is_marked or not index % stride):
                self.curve.append(_point(*row))
        return [*head, *recent, *tail]

    def _count_equal(self, x: TracedStep, y: TracedStep) -> None:
        lacking = (x.fingerprints.keys() ^ y.fingerprints.keys()) & _OF_EVERY_STEP
        if self.resumed:
            lacking -= {"initial"}
        needed = {"parameters"} if x.unit == "optimizer" else {"outputs", "loss"}
        if needed.isdisjoint(x.fingerprints.keys() & y.fingerprints.keys()):
            lacking.add(max(needed))
        if lacking and not x.is_after_last:
            self.incomplete = self.incomplete or (x.number, min(lacking))
        else:
            self.agreed += 1
        for name in QUANTITIES:
            if x.digest(name) != y.digest(name) and name != "initial":
                self.unmatched.setdefault(name, x.number)
            if not self.first_nan and name in x.fingerprints and not x.fingerprints[name].is_finite:
                self.first_nan = x.number, name
        draws = {x.event.get("draws"), y.event.get("draws")}
        if len(draws) > 1 and None not in draws:
            self.unseen_draws = self.unseen_draws or x


def _point(x: TracedStep, y: TracedStep) -> CurvePoint:
    name = "parameters" if x.unit == "optimizer" else "outputs"
    size = 0.0 if x.digest(name) == y.digest(name) else distance(x, y, name)
    return CurvePoint(max(x.number, y.number), x.loss, y.loss, size)


def differs(x: TracedStep, y: TracedStep, name: str) -> bool:
    one, other = x.fingerprints.get(name), y.fingerprints.get(name)
    if one and other and one.form == other.form:
        return one.digest != other.digest
    if name in _CHANGED:
        return bool(one or other) and not (x.is_cut or y.is_cut)
    is_incidental = name in _INCIDENTAL and (name != "outputs" or x.unit == "optimizer")
    return bool(one and other) and not (is_incidental or (name == "parameters" and x.is_after_last))


def differing(x: TracedStep, y: TracedStep) -> list[Quantity]:
    """In the order in which a step computes them."""
    return [name for name in QUANTITIES if differs(x, y, name)]


def have_one_form(x: TracedStep, y: TracedStep, name: str) -> bool:
    one, other = x.fingerprints.get(name), y.fingerprints.get(name)
    return bool(one and other and one.form == other.form)


def drawn_from(rows: Sequence[Row]) -> set[str]:
    """The generators that move in either run. One that is unseeded and unused differs too."""
    return {
        name
        for earlier, later in pairwise(rows)
        for before, after in zip(earlier, later, strict=True)
        for name, state in after.generators.items()
        if before.generators.get(name) != state
    }


def differing_generators(row: Row, among: set[str]) -> list[str]:
    ours, theirs = (step.generators for step in row)
    return sorted(
        name for name in among & ours.keys() & theirs.keys() if ours[name] != theirs[name]
    )


def distance(x: TracedStep, y: TracedStep, name: str) -> float | None:
    """Relative to the larger side. None where the sketches cannot tell, or the shapes differ."""
    if not have_one_form(x, y, name):
        return None
    one, other = x.fingerprints[name], y.fingerprints[name]
    if not all(each.sketch or not each.is_finite for each in (one, other)):
        return None
    if one.is_finite != other.is_finite:
        return math.inf
    if not one.is_finite or len(one.sketch) != len(other.sketch):
        return None
    gap = math.dist(one.sketch, other.sketch)
    return gap / max(math.hypot(*one.sketch), math.hypot(*other.sketch)) if gap else None


def _start(step: TracedStep) -> tuple[str | None, bool]:
    return step.digest("initial"), step.resumed


def _steps_before(first: TracedStep, full: ProcessTrace) -> int | None:
    """After how many steps `full` had the parameters from which `first` began."""
    wanted, held = first.digest("initial"), dict(full.initials)
    found, previous, are_shared = None, None, False
    for step in full.steps():
        # The very same step is the best proof: a step may leave the parameters as they were.
        if "parameters" in step.fingerprints and all(
            step.digest(name) == first.digest(name) for name in _OF_EVERY_STEP - {"initial"}
        ):
            return step.number - 1
        # Optimizers that have the same parameters hand them to each other.
        are_shared |= previous is not None and step.digest("initial") == previous
        before = previous if are_shared else held[step.optimizer]
        # A compiled step has no initial parameters: it shows only its result.
        if found is None and wanted and before == wanted:
            found = step.number - 1
        previous = held[step.optimizer] = step.digest("parameters")
    return full.count if found is None and wanted and wanted in held.values() else found

"""Aligns the steps of two processes, and walks them up to the first that differs."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import Literal, TypeAlias

from torchguard.repro.compare.traces import QUANTITIES, ProcessTrace, TracedStep
from torchguard.repro.protocol.trace import Quantity

WINDOW = 8
"""How many steps are kept from the start, from before the first difference and from after it."""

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
        self.first_nan: int | None = None
        self.rows = self._walk() if self.is_joined else []

    @property
    def lengths(self) -> tuple[int, int]:
        return self.a.count - self.skipped_a, self.b.count - self.skipped_b

    def _join(self) -> bool:
        if self.a.unit != "optimizer":
            return True
        x, y = next(self.a.steps()), next(self.b.steps())
        initials = x.digest("initial"), y.digest("initial")
        if not differing(x, y) or (None not in initials and _start(x) == _start(y)):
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

    def _walk(self) -> list[Row]:
        rows = zip(
            islice(self.a.steps(), self.skipped_a, None),
            islice(self.b.steps(), self.skipped_b, None),
            strict=False,
        )
        head: list[Row] = []
        recent: deque[Row] = deque(maxlen=WINDOW)
        for row in rows:
            if differing(*row):
                self.first_difference = row
                return [*head, *recent, row, *islice(rows, WINDOW)]
            (head if len(head) < WINDOW else recent).append(row)
            self._count_equal(*row)
        return [*head, *recent]

    def _count_equal(self, x: TracedStep, y: TracedStep) -> None:
        lacking = (x.fingerprints.keys() ^ y.fingerprints.keys()) - {"batch"}
        if self.resumed:
            lacking -= {"initial"}
        lacking |= {"parameters" if x.unit == "optimizer" else "outputs"} - x.fingerprints.keys()
        if lacking:
            self.incomplete = self.incomplete or (x.number, min(lacking))
        else:
            self.agreed += 1
        if self.first_nan is None and any(
            math.isnan(sum(x.fingerprints[name].sketch))
            for name in QUANTITIES
            if name in x.fingerprints
        ):
            self.first_nan = x.number


def differs(x: TracedStep, y: TracedStep, name: str) -> bool:
    return (
        name in x.fingerprints
        and name in y.fingerprints
        and x.fingerprints[name].digest != y.fingerprints[name].digest
    )


def differing(x: TracedStep, y: TracedStep) -> list[Quantity]:
    """In the order in which a step computes them."""
    return [name for name in QUANTITIES if differs(x, y, name)]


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
    """Relative to the larger side. None where the sketches cannot tell."""
    one, other = x.fingerprints[name].sketch, y.fingerprints[name].sketch
    if not one or not other:
        return None
    norms = math.hypot(*one), math.hypot(*other)
    if not all(map(math.isfinite, norms)):
        return math.inf if any(map(math.isfinite, norms)) else None
    gap = math.dist(one, other) if len(one) == len(other) else 0
    return gap / max(norms) if gap else None


def _start(step: TracedStep) -> tuple[str | None, bool]:
    return step.digest("initial"), step.resumed


def _steps_before(first: TracedStep, full: ProcessTrace) -> int | None:
    """After how many steps `full` had the parameters from which `first` began."""
    wanted, held = first.digest("initial"), dict(full.initials)
    found, previous, are_shared = None, None, False
    for step in full.steps():
        # The very same step is the best proof: a step may leave the parameters as they were.
        if "parameters" in step.fingerprints and all(
            step.digest(name) == first.digest(name) for name in QUANTITIES if name != "initial"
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

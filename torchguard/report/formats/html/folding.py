"""Folds the processes that did the same into one chart, and lays it out.

Seeds may differ within a fold, since a job often gives each rank its own.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from torchguard.records.lifetimes import Kind, Span, spans
from torchguard.records.timeline import State, Step, Timeline
from torchguard.report.formats import words
from torchguard.report.result import Run

T = TypeVar("T")

# In hundredths of a track. Steps are evenly spaced: most fall in the first seconds of a long job,
# and the room after the last one keeps a late leak visible.
MARGIN, STEPS_WIDTH, WIDEST_GAP, SHORTEST_BAR, TICK_GAP = 2.0, 78.0, 10.0, 1.2, 18.0

_GRAVEST_FIRST: tuple[Kind, ...] = ("leak", "open", "chosen", "seed", "replaced", "scope")


class Bar(NamedTuple):
    kind: Kind
    x: float
    width: float
    lasts: bool


class Entry(NamedTuple):
    step: Step
    value: str
    times: int


@dataclass(frozen=True)
class Lane:
    subject: str
    bars: list[Bar]
    entries: list[Entry]
    kind: Kind
    outcome: Entry
    """The step that matters most, which `kind` describes."""


@dataclass(frozen=True)
class Chart:
    first: Timeline
    """The process whose times are shown."""
    processes: int
    ranks: list[int]
    lanes: list[Lane]
    ticks: list[tuple[float, float]]
    """Positions, each with its seconds since the start."""

    @property
    def leaks(self) -> list[str]:
        return [lane.subject for lane in self.lanes if lane.kind == "leak"]


def charts(run: Run) -> list[Chart]:
    """Those with a leak first."""
    by_rank: dict[int | None, list[State]] = {}
    for state in run.states:
        for rank in state.ranks or (None,):
            by_rank.setdefault(rank, []).append(state)
    # A loader worker records no state, and its parent's says nothing about it.
    has_state = sum(state.processes for state in run.states) >= run.processes
    drawn = [
        (t, spans(t, by_rank.get(t.rank, run.states), has_state=has_state))
        for t in run.timelines
        if t.steps
    ]
    folds = _fold(drawn, lambda pair: (pair[0].ended, pair[1], *map(_deed, pair[0].steps)))
    found = [_chart([timeline for timeline, _ in fold], fold[0][1]) for fold in folds]
    return sorted(found, key=lambda chart: not chart.leaks)


def _fold(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    folds: dict[Hashable, list[T]] = {}
    for item in items:
        folds.setdefault(key(item), []).append(item)
    return list(folds.values())


def _deed(step: Step) -> Hashable:
    return step.subject, step.right, step.place, None if step.is_seed else (step.old, step.new)


def _chart(fold: list[Timeline], found: Sequence[Span]) -> Chart:
    first = fold[0]
    gap = min(WIDEST_GAP, STEPS_WIDTH / max(len(first.steps) - 1, 1))
    entries = [_entry(fold, index) for index in range(len(first.steps))]
    by_subject = {same[0].step.subject: same for same in _fold(entries, lambda e: e.step.subject)}
    lanes = []
    for own in _fold(sorted(found, key=lambda s: s.step), lambda s: first.steps[s.step].subject):
        outcome = min(
            own, key=lambda s: (s.last is not None, _GRAVEST_FIRST.index(s.kind), -s.step)
        )
        subject = first.steps[outcome.step].subject
        # Short bars are drawn last, so that they lie on top.
        bars = sorted((_bar(span, gap) for span in own), key=lambda bar: -bar.width)
        if entries[outcome.step].step.right == "undo":
            outcome = own[0]
        lanes.append(Lane(subject, bars, by_subject[subject], outcome.kind, entries[outcome.step]))
    ticks: list[tuple[float, float]] = []
    for index, step in enumerate(first.steps):
        if not ticks or MARGIN + index * gap >= ticks[-1][0] + TICK_GAP:
            ticks.append((round(MARGIN + index * gap, 2), step.time - first.start))
    ranks = sorted({timeline.rank for timeline in fold if timeline.rank is not None})
    return Chart(first, len(fold), ranks, lanes, ticks)


def _entry(fold: list[Timeline], index: int) -> Entry:
    step = fold[0].steps[index]
    if step.is_seed:
        value = words.seeds([(timeline.rank, timeline.steps[index].new) for timeline in fold])
    else:
        value = words.value(step.new, step.subject)
    return Entry(step, value, sum(timeline.steps[index].count for timeline in fold))


def _bar(span: Span, gap: float) -> Bar:
    x = MARGIN + span.first * gap
    width = (
        100 - x if span.last is None else max((span.last - span.first or 0.4) * gap, SHORTEST_BAR)
    )
    return Bar(span.kind, round(x, 2), round(width, 2), span.last is None)

"""Lays out the HTML report's timelines of settings and seeds; equal processes share a chart.

Seeds may differ within a chart, since a job often gives each rank its own.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchguard.records.grouping import grouped
from torchguard.records.lifetimes import Kind, Lifetime, lifetimes
from torchguard.records.timeline import EndState, TimedChange, Timeline
from torchguard.report.formats import wording
from torchguard.report.result import Run

# In hundredths of a track. The margin after the end keeps a late leak visible.
MARGIN, SHORTEST_BAR = 2.0, 1.2
TICKS = (0.0, 0.25, 0.5, 0.75)

_GRAVEST_FIRST: tuple[Kind, ...] = ("leak", "open", "chosen", "seed", "replaced", "scope")


class Bar(NamedTuple):
    kind: Kind
    x: float
    width: float
    lasts: bool


class LaneRow(NamedTuple):
    change: TimedChange
    value: str
    times: int


@dataclass(frozen=True)
class Lane:
    subject: str
    bars: list[Bar]
    rows: list[LaneRow]
    kind: Kind
    outcome: LaneRow
    """The change that matters most, which `kind` describes."""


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
    by_rank: dict[int | None, list[EndState]] = {}
    for state in run.states:
        for rank in state.ranks or (None,):
            by_rank.setdefault(rank, []).append(state)
    # A loader worker records no state, and its parent's says nothing about it.
    has_state = sum(state.processes for state in run.states) >= run.processes
    drawn = [
        (t, lifetimes(t, by_rank.get(t.rank, run.states), has_state=has_state))
        for t in run.timelines
        if t.changes
    ]
    groups = grouped(
        drawn, lambda pair: (pair[0].ended, pair[1], *map(_comparable, pair[0].changes))
    )
    found = [_chart([timeline for timeline, _ in group], group[0][1]) for group in groups]
    return sorted(found, key=lambda chart: not chart.leaks)


def _comparable(change: TimedChange) -> Hashable:
    values = None if change.is_seed else (change.old, change.new)
    return change.subject, change.right, change.place, values


def _chart(group: list[Timeline], found: Sequence[Lifetime]) -> Chart:
    first = group[0]
    # Importing torch takes seconds in which nothing can change, so the axis starts later.
    times = [change.time for change in first.changes]
    start, span = min(times), max(first.end, *times) - min(times)
    places = [_position((time - start) / span if span else 0) for time in times]
    rows = [_row(group, index) for index in range(len(first.changes))]
    subjects = [change.subject for change in first.changes]
    by_subject = {own[0].change.subject: own for own in grouped(rows, lambda r: r.change.subject)}
    lanes = []
    for own in grouped(sorted(found, key=lambda s: s.change), lambda s: subjects[s.change]):
        outcome = min(
            own, key=lambda s: (s.last is not None, _GRAVEST_FIRST.index(s.kind), -s.change)
        )
        subject = subjects[outcome.change]
        # Short bars are drawn last, so that they lie on top.
        bars = sorted((_bar(life, places) for life in own), key=lambda bar: -bar.width)
        if rows[outcome.change].change.right == "undo":
            outcome = own[0]
        lanes.append(Lane(subject, bars, by_subject[subject], outcome.kind, rows[outcome.change]))
    by_share = [(_position(share), start + share * span - first.start) for share in TICKS]
    ticks = [same[0] for same in grouped(by_share, lambda tick: wording.elapsed(tick[1]))]
    ranks = sorted({timeline.rank for timeline in group if timeline.rank is not None})
    return Chart(first, len(group), ranks, lanes, ticks)


def _row(group: list[Timeline], index: int) -> LaneRow:
    change = group[0].changes[index]
    if change.is_seed:
        value = wording.seeds([(timeline.rank, timeline.changes[index].new) for timeline in group])
    else:
        value = wording.value(change.new, change.subject)
    return LaneRow(change, value, sum(timeline.changes[index].count for timeline in group))


def _position(share: float) -> float:
    return round(MARGIN + share * (100 - 2 * MARGIN), 2)


def _bar(life: Lifetime, places: list[float]) -> Bar:
    x = places[life.first]
    if life.last is None:
        return Bar(life.kind, x, round(100 - x, 2), lasts=True)
    return Bar(life.kind, x, round(max(places[life.last] - x, SHORTEST_BAR), 2), lasts=False)

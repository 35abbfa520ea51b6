"""Reads the record of one process."""

from dataclasses import dataclass, field, replace
from typing import assert_never

from torchguard.model import record
from torchguard.model.errors import ToolError
from torchguard.model.findings import Finding, Occurrence, Place, display_path
from torchguard.records.json_lines import (
    Damaged,
    EventTypes,
    event_name,
    numbered_lines,
    parse,
    refuse_newer,
)
from torchguard.records.states import StateEvents
from torchguard.records.timeline import Timeline

RECORD_EVENTS: EventTypes[record.Event] = EventTypes(record.Event)
NAMED_DAMAGE = 10
"""Damaged lines past this many are only counted."""


@dataclass(frozen=True)
class Launch:
    """How a process was started."""

    time: float
    run: str
    argv: tuple[str, ...]
    mode: str


@dataclass
class Sighting:
    """A finding as one process recorded it."""

    finding: Finding
    first: Occurrence
    time: float
    droppable: bool
    count: int = 1
    undone: int = 0

    @property
    def lapsed(self) -> bool:
        return self.droppable and not self.first.blocked and self.undone >= self.count


@dataclass
class LoaderEvents:
    """What one process noted about its data loading, to be compared with the others."""

    epochs: list[record.Epoch] = field(default_factory=list)
    draws: list[record.Drawn] = field(default_factory=list)
    splits: list[record.Split] = field(default_factory=list)


class Process:
    """One record file, folded event by event."""

    def __init__(self, path: str) -> None:
        """Raises ToolError if the file cannot be opened, or is of a newer format."""
        self.path = path
        self.launch: Launch | None = None
        self.rank: int | None = None
        self.torch: str | None = None
        self.switches: tuple[str, ...] = ()
        self.unguarded: tuple[str, ...] = ()
        self.sightings: list[Sighting] = []
        self.loader_events = LoaderEvents()
        self.state_events = StateEvents()
        self.notices: list[str] = []
        self.had_fault = False
        self.crash: str | None = None
        self.ended = False
        self.events = 0
        self.damaged: list[Place] = []
        self.damaged_count = 0
        self._host, self._pid, self._last_time = "", 0, 0.0
        self._by_id: dict[int, Sighting] = {}
        self._mended: set[int] = set()
        self._undone: dict[int, int] = {}
        try:
            for number, line in numbered_lines(path):
                self._read_line(number, line)
        except OSError as error:
            raise ToolError(f"cannot read {display_path(path)}: {error.strerror}") from None
        mended = {id(self._by_id.get(number)) for number in self._mended}
        self.sightings = [sighting for sighting in self.sightings if id(sighting) not in mended]
        loading = self.loader_events
        loading.draws = [draw for draw in loading.draws if not self._undone.get(draw["id"])]
        for epoch in loading.epochs:
            epoch["trains"] &= not self._undone.get(epoch["id"])  # It was only a peek.

    def timeline(self) -> Timeline:
        changes, end = self.state_events.ordered(), self._last_time
        start = self.launch.time if self.launch else min((s.time for s in changes), default=end)
        return Timeline(self._host, self._pid, self.rank, start, end, self.ended, changes)

    def _read_line(self, number: int, line: str) -> None:
        try:
            value = parse(line)
            if event_name(value) == "start":
                refuse_newer(value, self.path, "record", record.VERSION)
            if event := RECORD_EVENTS.validate(value):
                self._add(event)
            self.events += 1
        except Damaged as cause:
            self.damaged_count += 1
            if len(self.damaged) < NAMED_DAMAGE:
                self.damaged.append(Place(self.path, number, str(cause)))

    def _add(self, event: record.Event) -> None:
        """What `allow` waived is not reported."""
        if event["event"] == "tally":
            self._tally(event)
            return
        self._last_time = max(self._last_time, event["time"])
        if event["event"] == "start":
            self.launch = Launch(event["time"], event["run"], tuple(event["argv"]), event["mode"])
            self._host, self._pid, self.rank = event["host"], event["pid"], event["rank"]
        elif event["event"] == "guarding":
            self.torch = event["torch"]
            self.switches, self.unguarded = tuple(event["switches"]), tuple(event["unguarded"])
        elif event["event"] == "finding":
            self._finding(event)
        elif event["event"] == "change":
            self.state_events.change(event)
        elif event["event"] == "seed":
            self.state_events.seed(event)
        elif event["event"] == "state":
            self.state_events.state(event)
        elif event["event"] == "epoch":
            self.loader_events.epochs.append(event)
        elif event["event"] == "stream":
            self.loader_events.draws.append(event)
        elif event["event"] == "split":
            self.loader_events.splits.append(event)
        elif event["event"] == "notice":
            self.notices.append(event["message"])
            self.had_fault |= event.get("fault", False)
        elif event["event"] == "crash":
            self.crash = event["error"]
        elif event["event"] == "mended":
            self._mended.add(event["id"])
        elif event["event"] == "end":
            self.ended = True
        elif event["event"] != "allowed":
            assert_never(event)

    def _finding(self, event: record.Found) -> None:
        finding = Finding(
            event["rule"],
            event["message"],
            event["path"],
            event["line"],
            event["fix"],
            event["source"],
            places(event["related"]),
        )
        first = Occurrence(
            event["blocked"],
            workers=(event["worker"],) if "worker" in event else (),
            test=event.get("test") or None,
            stack=places(event["stack"]),
        )
        sighting = Sighting(finding, first, event["time"], event["droppable"])
        self._by_id[event["id"]] = sighting
        self.sightings.append(sighting)

    def _tally(self, event: record.Tally) -> None:
        number = event["id"]
        if sighting := self._by_id.get(number):
            sighting.count, sighting.undone = event["count"], event["undone"]
        elif change := self.state_events.by_id.get(number):
            self.state_events.by_id[number] = replace(change, count=event["count"])
        else:
            self._undone[number] = event["undone"]


def places(frames: list[record.Frame]) -> tuple[Place, ...]:
    return tuple(Place(frame["path"], frame["line"], frame["message"]) for frame in frames)

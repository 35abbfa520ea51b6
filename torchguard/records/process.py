"""Reads the record of one process."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torchguard.model import record
from torchguard.model.errors import ToolError
from torchguard.model.findings import Finding, Occurrence, Place, display_path
from torchguard.records import json_lines as events
from torchguard.records.json_lines import Damaged, field, optional_number, places, strings
from torchguard.records.loader_events import LoaderEvents
from torchguard.records.states import StateEvents
from torchguard.records.timeline import Timeline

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
        try:
            for number, line in events.numbered_lines(path):
                self._read_line(number, line)
        except OSError as error:
            raise ToolError(f"cannot read {display_path(path)}: {error.strerror}") from None
        mended = {id(self._by_id.get(number)) for number in self._mended}
        self.sightings = [sighting for sighting in self.sightings if id(sighting) not in mended]

    def timeline(self) -> Timeline:
        changes, end = self.state_events.ordered(), self._last_time
        start = self.launch.time if self.launch else min((s.time for s in changes), default=end)
        return Timeline(self._host, self._pid, self.rank, start, end, self.ended, changes)

    def _read_line(self, number: int, line: str) -> None:
        try:
            event = events.parse(line)
            if handle := _HANDLERS.get(field(event, "event", str)):
                handle(self, event)
            self._last_time = max(self._last_time, field(event, "time", float, 0.0))
            self.events += 1
        except Damaged as cause:
            self.damaged_count += 1
            if len(self.damaged) < NAMED_DAMAGE:
                self.damaged.append(Place(self.path, number, str(cause)))

    def _start(self, event: object) -> None:
        version = field(event, "version", int)
        if version > record.VERSION:
            raise ToolError(
                f"{display_path(self.path)} is in record format {version}, written by torchguard"
                f" {field(event, 'torchguard', str, 'of a later version')}; this one reads"
                f" format {record.VERSION}, so upgrade it"
            )
        self.launch = Launch(
            field(event, "time", float),
            field(event, "run", str, ""),
            strings(event, "argv"),
            field(event, "mode", str, ""),
        )
        self.rank = optional_number(event, "rank")
        self._host, self._pid = field(event, "host", str, ""), field(event, "pid", int, 0)

    def _guarding(self, event: object) -> None:
        self.torch = field(event, "torch", str)
        self.switches = strings(event, "switches")
        self.unguarded = strings(event, "unguarded")

    def _finding(self, event: object) -> None:
        finding = Finding(
            field(event, "rule", str),
            field(event, "message", str),
            field(event, "path", str),
            field(event, "line", int),
            field(event, "fix", str, ""),
            field(event, "source", str, ""),
            places(event, "related"),
        )
        worker = optional_number(event, "worker")
        first = Occurrence(
            field(event, "blocked", bool),
            workers=() if worker is None else (worker,),
            test=field(event, "test", str, "") or None,
            stack=places(event, "stack"),
        )
        sighting = Sighting(
            finding, first, field(event, "time", float, 0.0), field(event, "droppable", bool, False)
        )
        self._by_id[field(event, "id", int)] = sighting
        self.sightings.append(sighting)

    def _tally(self, event: object) -> None:
        totals = field(event, "count", int), field(event, "undone", int, 0)
        id = field(event, "id", int)
        if sighting := self._by_id.get(id):
            sighting.count, sighting.undone = totals
        elif observation := self.loader_events.by_id.get(id):
            observation.undone = totals[1]
        elif change := self.state_events.by_id.get(id):
            self.state_events.by_id[id] = replace(change, count=totals[0])

    def _notice(self, event: object) -> None:
        self.notices.append(field(event, "message", str))
        self.had_fault |= field(event, "fault", bool, False)

    def _crash(self, event: object) -> None:
        self.crash = field(event, "error", str)

    def _mend(self, event: object) -> None:
        self._mended.add(field(event, "id", int))

    def _end(self, event: object) -> None:
        self.ended = True


_HANDLERS: dict[str, Callable[[Process, object], None]] = {
    "start": Process._start,
    "guarding": Process._guarding,
    "finding": Process._finding,
    "change": lambda process, event: process.state_events.change(event),
    "seed": lambda process, event: process.state_events.seed(event),
    "state": lambda process, event: process.state_events.state(event),
    "epoch": lambda process, event: process.loader_events.epoch(event),
    "stream": lambda process, event: process.loader_events.stream(event),
    "split": lambda process, event: process.loader_events.split(event),
    "allowed": lambda process, event: None,  # What the user waived is not reported.
    "tally": Process._tally,
    "notice": Process._notice,
    "crash": Process._crash,
    "mended": Process._mend,
    "end": Process._end,
}
KNOWN_EVENTS = tuple(_HANDLERS)
"""A test holds these equal to the events of `model.record`. Others are from a later release."""

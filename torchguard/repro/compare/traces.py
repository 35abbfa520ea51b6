"""Finds traced runs, and reads their traces a step at a time."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, cast

from torchguard.model.errors import ToolError
from torchguard.model.findings import Place, display_path
from torchguard.model.fingerprint import Fingerprint
from torchguard.records.json_lines import (
    Damaged,
    EventTypes,
    event_name,
    event_time,
    first_line,
    numbered_lines,
    parse,
    refuse_newer,
)
from torchguard.records.runs import changed, entries
from torchguard.records.states import read_state
from torchguard.records.timeline import EndState
from torchguard.repro.protocol import trace

QUANTITIES = trace.QUANTITIES
_EVENTS: EventTypes[trace.TraceEvent] = EventTypes(trace.TraceEvent)


class StepFingerprint(NamedTuple):
    digest: str
    sketch: tuple[float, ...]
    form: str | None
    is_finite: bool
    parts: dict[str, str]


class TracedStep:
    def __init__(self, event: trace.StepResults, state: EndState | None) -> None:
        self.event = event
        """Has every key that `trace.StepResults` declares and the file holds."""
        self.state = state
        self.is_after_last = event.get("event") == "last"
        self.is_cut = False
        """The process ended in it, and may have dropped weights before they were read."""
        self.unit, self.number, self.time = event["unit"], event["number"], event["time"]
        self.optimizer = event.get("optimizer", 0)
        self.place = self.place_of("at")
        self.generators = event.get("generators", {})
        self.resumed, self.loaded = event.get("resumed", False), event.get("loaded", False)
        self.fingerprints = {
            name: _fingerprint(name, cast(Fingerprint, event.get(name)))
            for name in trace.FINGERPRINTED
            if name in event
        }

    def digest(self, name: str) -> str | None:
        return self.fingerprints[name].digest if name in self.fingerprints else None

    def place_of(self, key: str) -> Place | None:
        at = cast(trace.At | None, self.event.get(key))
        return Place(**at) if at else None

    @property
    def loss(self) -> float | None:
        """The mean of what its backward passes began from."""
        found = self.fingerprints.get("loss")
        return found and (math.nan if not found.is_finite else next(iter(found.sketch), None))


class ProcessTrace:
    """What one process did, up to the first damage. Its steps stay on the disk."""

    def __init__(self, path: str) -> None:
        """Raises ToolError if the file cannot be opened, or is of a newer format."""
        self.path = path
        self.host, self.pid, self.start = "", 0, math.inf
        self.argv: tuple[str, ...] = ()
        self.vary: tuple[str, ...] = ()
        self.rank: int | None = None
        self.world: int | None = None
        self.limit: int | None = None
        self.detail: int | None = None
        self.ending: str | None = None
        self.message = ""
        self.passes = 0
        """Backward passes that no optimizer's step followed, at least."""
        self.damage: Place | None = None
        self.version = trace.VERSION
        self.fault = ""
        self.unseen: set[str] = set()
        self.went_beyond = False
        """It made more passes than the limit."""
        self.after_last: TracedStep | None = None
        self.last_time = -math.inf
        self.initials: dict[int, str | None] = {}
        """For each optimizer."""
        counts: dict[str, int] = {}
        for step in self._read():
            counts[step.unit], self.last_time = step.number, step.time
            if step.unit == "optimizer":
                self.initials.setdefault(step.optimizer, step.digest("initial"))
        self.unit: trace.Unit = next((unit for unit in trace.UNITS if unit in counts), "call")
        self.count = counts.get(self.unit, 0)
        self.never_stepped = self.passes if self.unit != "optimizer" else 0
        """The backward passes of a process that set out to train, and never did."""

    @property
    def name(self) -> str:
        if self.rank is not None:
            return f"rank {self.rank}"
        return os.path.basename(self.argv[0]) if self.argv else "a process"

    def steps(self, unit: str = "") -> Iterator[TracedStep]:
        return (step for step in self._read() if step.unit == (unit or self.unit))

    def _read(self) -> Iterator[TracedStep]:
        held: TracedStep | None = None
        for step in self._records():
            if step.is_after_last:
                step.is_cut, self.after_last = True, step
            elif step.event.get("event") != "rest":
                yield from [held] if held else ()
                held = step
            elif held and (held.unit, held.number) == (step.unit, step.number):
                held = TracedStep(held.event | step.event, held.state)
        if held:
            held.is_cut = self.ending != "limit"
            yield held

    def _records(self) -> Iterator[TracedStep]:
        number, state, has_header, has_failed = 0, None, False, False
        counts: dict[str, int] = {}
        try:
            for number, line in numbered_lines(self.path):  # noqa: B007
                value = parse(line)
                if (event_name(value) == "trace") == has_header:
                    raise Damaged("a second header" if has_header else "the header is missing")
                if not has_header:
                    refuse_newer(value, self.path, "trace", trace.VERSION)
                if (event := _EVENTS.validate(value)) is None:
                    continue
                if has_failed and event["event"] != "end":
                    continue
                if event["event"] == "rest" or event["event"] == "last":
                    yield TracedStep(event, state)
                elif event["event"] == "step":
                    step = TracedStep(event, state)
                    counts[step.unit] = due = counts.get(step.unit, 0) + 1
                    if step.number != due:
                        raise Damaged(f"step {step.number} stands where step {due} should")
                    if step.unit == "optimizer":
                        self.passes = 0
                    yield step
                elif event["event"] == "no-step":
                    self.passes = event["passes"]
                elif event["event"] == "beyond":
                    self.went_beyond = True
                elif event["event"] == "unseen":
                    self.unseen.add(event["what"])
                elif event["event"] == "fault":
                    self.fault, has_failed = event["message"], True
                elif event["event"] == "trace":
                    self._header(event)
                    has_header = True
                elif event["event"] == "settings":
                    state = read_state(event["state"])
                elif event["event"] == "end":
                    self.ending, self.message = event["reason"], event.get("message", "")
            if not has_header:
                raise Damaged("empty")
        except Damaged as cause:
            self.damage = Place(self.path, number, str(cause))
        except OSError as error:
            raise ToolError(f"cannot read {display_path(self.path)}: {error.strerror}") from None

    def _header(self, header: trace.Header) -> None:
        self.host, self.pid, self.start = header["host"], header["pid"], header["time"]
        self.argv, self.vary = tuple(header["argv"]), tuple(header["vary"])
        self.rank, self.world = header["rank"], header["world"]
        self.limit, self.detail, self.version = header["steps"], header["detail"], header["version"]


def read_traces(run: str) -> list[ProcessTrace]:
    """In the order in which they started. Raises ToolError."""
    return sorted(map(ProcessTrace, _trace_paths(run)), key=lambda file: file.start)


def latest_traced_run(folder: str) -> str:
    """`folder` itself, or the subfolder whose traces started last. Raises ToolError."""
    folder = os.path.abspath(folder)
    if not os.path.exists(folder):
        raise ToolError(f"there is no folder {display_path(folder)}")
    if os.path.isfile(folder):
        raise ToolError(f"{display_path(folder)} is a file; give the folder that holds it")
    runs = [folder, *(entry.path for entry in entries(folder) if entry.is_dir())]
    starts = {run: min(map(_started, paths)) for run in runs if (paths := _trace_paths(run))}
    if starts:
        return max(starts, key=starts.__getitem__)
    raise ToolError(
        f"no trace is in {display_path(folder)}. Record one with `torchguard run --trace --"
        " COMMAND`; a program that steps no optimizer and calls no module leaves none"
    )


def _trace_paths(run: str) -> list[str]:
    return [e.path for e in entries(run) if e.name.endswith(trace.SUFFIX) and e.is_file()]


def _started(path: str) -> float:
    with suppress(Damaged, OSError):
        return event_time(first_line(path))
    # A damaged run must not be passed over for an older, clean one.
    return changed(path)


def _fingerprint(name: str, stored: Fingerprint) -> StepFingerprint:
    sketch = tuple(stored.get("sketch", ()))
    # In format 1, a loss lacks its sketch where it is not finite.
    is_finite = stored.get("finite", name != "loss" or bool(sketch) or "form" in stored)
    is_finite &= all(map(math.isfinite, sketch))
    return StepFingerprint(
        stored["digest"], sketch, stored.get("form"), is_finite, stored.get("parts", {})
    )

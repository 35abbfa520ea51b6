"""Finds traced runs, and reads their traces as streams."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, get_args

from torchguard.model.errors import ToolError
from torchguard.model.findings import Place, display_path
from torchguard.records.json_lines import (
    Damaged,
    field,
    numbered_lines,
    optional_number,
    parse,
    strings,
)
from torchguard.records.runs import changed, entries
from torchguard.records.states import read_state
from torchguard.records.timeline import EndState
from torchguard.repro.protocol import trace

QUANTITIES: tuple[trace.Quantity, ...] = get_args(trace.Quantity)
_FINGERPRINTED = (*QUANTITIES, "batch")


class Imprint(NamedTuple):
    """A `trace.Fingerprint`, as read."""

    digest: str
    sketch: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class TracedStep:
    unit: str
    number: int
    time: float
    optimizer: int
    place: Place | None
    prints: dict[str, Imprint]
    """Of the quantities, and of the batch."""
    generators: dict[str, str]
    resumed: bool
    loaded: bool
    state: EndState | None

    def digest(self, name: str) -> str | None:
        return self.prints[name].digest if name in self.prints else None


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
        self.last_time = -math.inf
        self.initials: dict[int, str | None] = {}
        """For each optimizer."""
        counts: dict[str, int] = {}
        for step in self._read():
            counts[step.unit], self.last_time = step.number, step.time
            if step.unit == "optimizer":
                self.initials.setdefault(step.optimizer, step.digest("initial"))
        self.unit: trace.Unit = "optimizer" if "optimizer" in counts else "call"
        self.count = counts.get(self.unit, 0)
        self.never_stepped = self.passes if self.unit == "call" else 0
        """The backward passes of a process that set out to train, and never did."""

    @property
    def name(self) -> str:
        if self.rank is not None:
            return f"rank {self.rank}"
        return os.path.basename(self.argv[0]) if self.argv else "a process"

    def steps(self, unit: str = "") -> Iterator[TracedStep]:
        return (step for step in self._read() if step.unit == (unit or self.unit))

    def _read(self) -> Iterator[TracedStep]:
        number, state, has_header = 0, None, False
        counts: dict[str, int] = {}
        try:
            for number, line in numbered_lines(self.path):  # noqa: B007
                event = parse(line)
                kind = field(event, "event", str)
                if (kind == "trace") == has_header:
                    raise Damaged("a second header" if has_header else "the header is missing")
                if kind == "step":
                    step = _step(event, state)
                    counts[step.unit] = due = counts.get(step.unit, 0) + 1
                    if step.number != due:
                        raise Damaged(f"step {step.number} stands where step {due} should")
                    if step.unit == "optimizer":
                        self.passes = 0
                    yield step
                elif kind == "no-step":
                    self.passes = field(event, "passes", int)
                elif kind == "trace":
                    self._header(event)
                    has_header = True
                elif kind == "settings":
                    state = read_state(field(event, "state", dict))
                elif kind == "end":
                    self.ending = field(event, "reason", str)
                    self.message = field(event, "message", str, "")
            if not has_header:
                raise Damaged("empty")
        except Damaged as cause:
            self.damage = Place(self.path, number, str(cause))
        except OSError as error:
            raise ToolError(f"cannot read {display_path(self.path)}: {error.strerror}") from None

    def _header(self, event: object) -> None:
        if (version := field(event, "version", int)) > trace.VERSION:
            raise ToolError(
                f"{display_path(self.path)} is in trace format {version}; this torchguard reads"
                f" format {trace.VERSION}, so upgrade it"
            )
        self.host, self.pid = field(event, "host", str), field(event, "pid", int)
        self.start = field(event, "time", float)
        self.argv, self.vary = strings(event, "argv"), strings(event, "vary")
        self.rank, self.world = optional_number(event, "rank"), optional_number(event, "world")
        self.limit, self.detail = optional_number(event, "steps"), optional_number(event, "detail")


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
        return field(parse(next(numbered_lines(path), (0, ""))[1]), "time", float)
    # A damaged run must not be passed over for an older, clean one.
    return changed(path)


def _step(event: object, state: EndState | None) -> TracedStep:
    at = field(event, "at", dict, {})
    found = ((name, field(event, name, dict, {})) for name in _FINGERPRINTED)
    return TracedStep(
        field(event, "unit", str),
        field(event, "number", int),
        field(event, "time", float),
        field(event, "optimizer", int, 0),
        Place(field(at, "path", str), field(at, "line", int)) if at else None,
        {name: _imprint(name, entry) for name, entry in found if entry},
        field(event, "generators", dict, {}),
        field(event, "resumed", bool, False),
        field(event, "loaded", bool, False),
        state,
    )


def _imprint(name: str, entry: object) -> Imprint:
    # A loss lacks its sketch only where it is not finite.
    sums = field(entry, "sketch", list, [math.nan] if name == "loss" else [])
    try:
        sketch = tuple(map(float, sums))
    except (TypeError, ValueError, OverflowError):
        raise Damaged('"sketch" is of the wrong type') from None
    return Imprint(field(entry, "digest", str), sketch)

"""Follows how many steps each process of a running command has taken, by its growing trace."""

import json
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from torchguard.process.launch import host_name
from torchguard.repro.protocol import trace

LEAST_GRACE = 10.0
"""Seconds without a step after which a process is given up, once another waits at the limit."""
_GRACE_IN_STEPS = 5
_CALM_LOOKS = 3
_MOST_WORK = 100
"""Beyond so many times the limit, further steps no longer count as progress."""
_MOST_BEYOND = 60
_BUSY = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


@dataclass
class ProcessProgress:
    """One process."""

    header: dict[str, Any] = field(default_factory=dict)
    steps: dict[str, int] = field(default_factory=dict)
    """The latest number of each unit."""
    began: dict[str, float] = field(default_factory=dict)
    """The time of each unit's first step."""
    beyond: int = 0
    """The signs of life, one a second, of passes that go on beyond the limit."""
    end: str | None = None
    longest_step: float = 0.0
    _latest: float = math.inf
    _offset: int = 0
    _first_line: bytes = b""

    @property
    def done(self) -> int:
        return next((self.steps[unit] for unit in trace.UNITS if unit in self.steps), 0)

    def read(self, path: str) -> None:
        with suppress(OSError), open(path, "rb") as file:
            # A process that learns its rank late writes the file anew.
            if (first := file.readline()) != self._first_line:
                self._first_line, self._offset = first, 0
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                # Damage is for the comparison to report.
                with suppress(ValueError, LookupError, TypeError):
                    self._take(json.loads(line))

    def _take(self, event: dict[str, Any]) -> None:
        if event["event"] == "trace":
            self.header = event
        elif event["event"] == "end":
            self.end = event["reason"]
        elif event["event"] == "beyond":
            self.beyond += 1
        elif event["event"] == "step":
            self.steps[event["unit"]] = int(event["number"])
            self.began.setdefault(event["unit"], event["time"])
            self.longest_step = max(self.longest_step, event["time"] - self._latest)
            self._latest = event["time"]


class ProgressReader:
    """Made just before the command starts."""

    def __init__(self, limit: int) -> None:
        self.started = time.time()
        self._limit = limit
        self._files: dict[str, ProcessProgress] = {}
        self._advance: object = None
        self._advanced_at = time.monotonic()
        self._calm_looks = 0
        self._work = 0
        self.stepped_at = time.monotonic()

    @property
    def processes(self) -> list[ProcessProgress]:
        """A folder that the user named may hold the traces of earlier commands too."""
        return [p for p in self._files.values() if p.header.get("time", 0) >= self.started]

    @property
    def done(self) -> int:
        return min(self._limit, max((process.done for process in self.processes), default=0))

    @property
    def began(self) -> float:
        """The time of the first step."""
        for unit in trace.UNITS:
            if times := [p.began[unit] for p in self.processes if unit in p.began]:
                return min(times)
        return math.inf

    def look(self, folders: Iterable[str]) -> None:
        for folder in folders:
            with suppress(OSError):
                for path in (os.path.join(folder, name) for name in os.listdir(folder)):
                    if path.endswith(trace.SUFFIX):
                        self._files.setdefault(path, ProcessProgress()).read(path)
        advance = [(min(process.done, self._limit), process.end) for process in self.processes]
        if advance != self._advance:
            self._advance, self._advanced_at = advance, time.monotonic()
        # Bounded, or a script that starts short programs for ever would never end.
        most = (
            _MOST_WORK
            * self._limit
            * max((p.header["world"] or 1 for p in self.processes), default=1)
        )
        calls = sum(
            p.steps.get("call", 0) + p.steps.get("transform", 0) + min(p.beyond, _MOST_BEYOND)
            for p in self.processes
        )
        steps = sum(p.steps.get("optimizer", 0) for p in self.processes)
        if (work := min(calls, most) + min(steps, most)) > self._work:
            self._work, self.stepped_at = work, time.monotonic()

    def has_stalled(self, timeout: float) -> bool:
        """Once a process is at the limit, `is_finished` decides instead."""
        return not self._is_at_limit() and time.monotonic() - self.stepped_at > timeout

    def _is_at_limit(self) -> bool:
        """After its last step, a process may hang or work on and never come to stop itself."""
        return any(
            p.end == "limit" or (p.end is None and p.steps.get("optimizer") == self._limit)
            for p in self.processes
        )

    def is_finished(self, members: Callable[[], Mapping[psutil.Process, str]]) -> bool:
        """Whether nothing more is to be had. `members` gives the state of each living process."""
        processes = self.processes
        waiting = {p.header["pid"] for p in processes if p.end == "limit"}
        if not self._is_at_limit():
            return False
        living = {process.pid: state for process, state in members().items()}
        # One that is still importing torch has no trace yet, and may have no rank that is missed.
        is_busy = any(state in _BUSY for pid, state in living.items() if pid not in waiting)
        self._calm_looks = 0 if is_busy else self._calm_looks + 1
        unfinished = [p.header for p in processes if p.end is None]
        lags = any(each["pid"] in living or each["host"] != host_name() for each in unfinished)
        world = max(p.header["world"] or 1 for p in processes)
        lacks_ranks = len({p.header["rank"] for p in processes}) < world
        if waiting and not (lags or lacks_ranks) and self._calm_looks >= _CALM_LOOKS:
            return True
        # The others may wait in a collective for one that has stopped, or never step at all.
        grace = max(LEAST_GRACE, *(_GRACE_IN_STEPS * p.longest_step for p in processes))
        if lacks_ranks or not all(p.done for p in processes):
            grace = max(grace, min(self.began, time.time()) - self.started)
        return time.monotonic() - self._advanced_at > grace

"""Writes this process's record, so that whatever ends the process, nothing is lost."""

import atexit
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import count

from torchguard.guard.faults import FaultBarrier, tell_user
from torchguard.guard.recording.record_file import RecordFile
from torchguard.model import record
from torchguard.model.version import __version__
from torchguard.process import line_files
from torchguard.process.launch import host_name, launcher_rank
from torchguard.process.signals import relay_handlers
from torchguard.process.unpatched import os, time

_EXACT_UP_TO = 64
"""Each repeat up to here is written at once; after that, each doubling and the final count."""


@dataclass
class Tallied:
    """An event, and how often it has happened."""

    event: record.Counted
    count: int = 1
    undone: int = 0
    written: tuple[int, int] = (1, 0)
    process: int = field(default_factory=os.getpid)


class Recorder:
    def __init__(self, mode: str, folder: str, run: str) -> None:
        self.surviving_faults = FaultBarrier(lambda text: self.notice(text, topic="fault"))
        self.rank = launcher_rank()
        self._mode = mode
        self._folder = folder
        self._run = run
        self._exit_steps: list[Callable[[], None]] = []
        self._fork_steps: list[Callable[[], None]] = []
        self._watchers: list[Callable[[record.Counted], None]] = []
        self._facts: list[record.Event] = []
        self._told: set[str] = set()
        self._is_open = self._is_closed = False
        self._begin_process()

    @property
    def run_folder(self) -> str:
        return os.path.join(self._folder, self._run)

    @property
    def start(self) -> record.Start:
        self._notice_fork()
        return self._start

    def open(self) -> None:
        self._is_open = True
        relay_handlers()
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._notice_fork)
        self._append([])

    def write(
        self,
        event: record.Guarding | record.Notice | record.Crash | record.Mended | record.FinalState,
    ) -> None:
        with self._lock:
            self._append([event])
            self._facts.append(event)

    def count(self, key: Hashable, describe: Callable[[int], record.Counted]) -> Tallied:
        """Record one occurrence. `describe` gets an id, and is called only for the first."""
        with self._lock:
            if entry := self._entries.get(key):
                entry.count += 1
                self._write_tally_if_due(entry)
            else:
                entry = Tallied(describe(next(self._ids)))
                self._append([entry.event])
                self._entries[key] = entry
        for watcher in self._watchers:
            with self.surviving_faults:
                watcher(entry.event)
        return entry

    def watch(self, watcher: Callable[[record.Counted], None]) -> None:
        """Show `watcher` each occurrence that is counted from now on."""
        self._watchers.append(watcher)

    def findings(self) -> list[record.Found]:
        """Those of this process that have not lapsed."""
        with self._lock:
            return [
                entry.event
                for entry in list(self._entries.values())
                if entry.event["event"] == "finding"
                and not (entry.event["droppable"] and entry.undone >= entry.count)
            ]

    def learn_rank(self, rank: int | None) -> None:
        """The rank stands in the first line, so the file is written anew."""
        with self._lock:
            if rank is not None and rank != self.rank:
                self.rank = self._start["rank"] = rank
                self._file.outdate()
                if self._file.was_begun:
                    self._append([])

    def mark_undone(self, entry: Tallied) -> None:
        with self._lock:
            entry.undone += 1
            # A forked child can undo what only its parent's file knows of.
            if entry.process == self._process:
                self._write_tally_if_due(entry)

    def withdraw(self, found: record.Found) -> None:
        """Take a finding back. If it happens again, it is a new one."""
        with self._lock:
            for key in [k for k, e in list(self._entries.items()) if e.event is found]:
                del self._entries[key]
            self.write({"event": "mended", "id": found["id"], "time": time.time()})

    def notice(self, message: str, topic: str = "") -> None:
        """Tell the user and the record, once a topic."""
        if self._is_news(topic or message):
            tell_user(message)
            is_fault = topic == "fault"
            self.write(
                {"event": "notice", "time": time.time(), "message": message, "fault": is_fault}
            )

    def at_exit(self, step: Callable[[], None]) -> None:
        self._exit_steps.append(step)

    def after_fork(self, step: Callable[[], None]) -> None:
        """Run `step` in each forked child, to reset what is kept for one process."""
        self._fork_steps.append(step)

    def close(self) -> None:
        """A spawned child gets here twice: when its work ends, and at exit."""
        was_closed, self._is_closed = self._is_closed, True
        for step in () if was_closed else self._exit_steps:
            with self.surviving_faults:
                step()
        with self.surviving_faults, self._lock:
            events: list[record.Event] = [*self._stale_tallies()]
            if events or (not was_closed and (self._file.was_begun or self._entries)):
                self._append([*events, {"event": "end", "time": time.time()}])

    @property
    def _lock(self) -> AbstractContextManager[bool]:
        # The program's own steps after a fork may come before ours, and a fork in C runs none.
        self._notice_fork()
        return self._process_lock

    def _notice_fork(self) -> None:
        if self._process == os.getpid():
            return
        self._begin_process()
        for step in self._fork_steps:
            with self.surviving_faults:
                step()

    def _begin_process(self) -> None:
        # After a fork, another thread of the parent may hold the old lock for ever.
        self._process, self._process_lock = os.getpid(), threading.RLock()  # noqa: TID251
        self._ids = count()
        self._entries: dict[Hashable, Tallied] = {}
        self._is_closed = False
        self._start = _start_event(self._run, self._mode, self.rank)
        name = line_files.new_name(record.SUFFIX)
        self._file: RecordFile = RecordFile(self._folder, os.path.join(self._run, name))

    def _is_news(self, topic: str) -> bool:
        news = topic not in self._told
        self._told.add(topic)
        return news

    def _write_tally_if_due(self, entry: Tallied) -> None:
        if entry.count <= _EXACT_UP_TO or entry.count.bit_count() == 1:
            self._append([_tally(entry)])

    def _stale_tallies(self) -> Iterator[record.Tally]:
        entries = list(self._entries.values())
        return (_tally(e) for e in entries if e.written != (e.count, e.undone))

    def _history(self) -> list[record.Event]:
        entries = list(self._entries.values())  # A finalizer may add one at any time.
        tallies = [_tally(entry) for entry in entries if (entry.count, entry.undone) != (1, 0)]
        return [self._start, *self._facts, *(entry.event for entry in entries), *tallies]

    def _append(self, events: list[record.Event]) -> None:
        if not self._is_open:
            return
        try:
            if self._file.append(events, self._history) and self._is_news("deleted"):
                tell_user(f"the record in {self._folder} was deleted, and is written anew")
        except OSError as error:
            self._file.mark_behind()
            if self._is_news("unwritable"):
                tell_user(
                    f"cannot write the record in {self._folder}: {error.strerror}."
                    f" The guard stays on; set {record.FOLDER_VARIABLE} to a writable folder"
                )


def _tally(entry: Tallied) -> record.Tally:
    entry.written = (entry.count, entry.undone)
    return {"event": "tally", "id": entry.event["id"], "count": entry.count, "undone": entry.undone}


def _start_event(run: str, mode: str, rank: int | None) -> record.Start:
    try:
        folder = os.getcwd()
    except OSError:
        folder = ""
    return {
        "event": "start",
        "version": record.VERSION,
        "time": time.time(),
        "run": run,
        "host": host_name(),
        "pid": os.getpid(),
        "parent": os.getppid(),
        "argv": [str(argument) for argument in sys.argv],
        "cwd": folder,
        "mode": mode,
        "python": sys.version.split()[0],
        "torchguard": __version__,
        "rank": rank,
    }

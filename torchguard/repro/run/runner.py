"""Runs commands for some steps without consequences. Any command of torchguard may use it."""

import os
import pickle
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

from filelock import Timeout

from torchguard.guard import VARIABLE
from torchguard.guard.inheritance import Inheritance
from torchguard.guard.recording.record_file import make_records_folder
from torchguard.model import record
from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path
from torchguard.process.launch import host_name
from torchguard.records import marks
from torchguard.report.counts import counted
from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.compare.sides import store_command
from torchguard.repro.compare.traces import ProcessTrace, read_traces
from torchguard.repro.protocol.trace import Plan
from torchguard.repro.run import folders, recovery
from torchguard.repro.run.files import journal, seccomp
from torchguard.repro.run.files.caches import caches
from torchguard.repro.run.files.undo import Undone, undo
from torchguard.repro.run.keeper import Ending, RunProgress, Task
from torchguard.repro.run.limit import Interrupted
from torchguard.repro.run.processes import ProcessTree
from torchguard.repro.run.starting import guarded_environment, handling_signals, start
from torchguard.repro.run.trackers import without_trackers

TIMEOUT = 180
_SLOWER_WHEN_WATCHED = 10
_MUCH = 100 * 10**6
_QUIET = 15.0
"""Seconds between two lines of progress, where there is no bar."""
_TAIL = 4096
_CLOCK_SKEW = 2.0

ProgressBar: TypeAlias = Callable[
    [str, str], AbstractContextManager[Callable[[int, int], None] | None]
]


@dataclass(frozen=True)
class FinishedRun:
    side: ComparedRun
    log: str
    traces: list[ProcessTrace]
    refusal: str
    """Why it was ended before a write, if it was."""
    timeout: float | None
    """The seconds without a step after which it was given up, if it was."""
    was_guarded: bool
    """Whether any Python that it started had the guard."""


class Runner:
    """A context manager, at whose end all that the commands did to files is undone.

    Its methods raise ToolError, and Interrupted once a signal has come.
    """

    def __init__(
        self, keep: Sequence[str], timeout: float, tell: Callable[[str], None], bar: ProgressBar
    ) -> None:
        self.count = 0
        self.folder = ""
        self.notes: list[str] = []
        """For the result."""
        self._kept, self._timeout, self._tell, self._bar = [*keep, *caches()], timeout, tell, bar
        self._since = time.time() - _CLOCK_SKEW
        self._stack = ExitStack()
        self._signals: list[int] = []
        self._has_changes = self._has_seccomp = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                make_records_folder(record.records_folder())
                os.makedirs(record.comparisons_folder(), exist_ok=True)
                stack.enter_context(self._lock())
                stack.enter_context(handling_signals(self._on_signal))
                for message in (*recovery.untold(), *recovery.recover()):
                    self._tell(message)
                self.folder = folders.new_folder()
            except OSError as error:
                raise folders.unwritable(record.comparisons_folder(), error) from None
            self._say_what_is_protected()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        with self._stack:
            self._undo()
            with suppress(OSError):
                Path(self.folder, folders.FINISHED).touch()
        if kind or self._signals:  # No result will carry them.
            for note in self.notes:
                self._tell(note)
        self._raise_if_interrupted()

    def run(
        self,
        command: list[str],
        plan: Plan,
        variables: Mapping[str, str] | None = None,
        label: str = "",
    ) -> FinishedRun:
        """It finds the files as the last run left them, unless `undo` came between."""
        self._raise_if_interrupted()
        self.count += 1
        task = self._prepare(command, plan, variables or {})
        parts = f"Run {self.count}", label, "traced line by line" * bool(plan.detail)
        ending = self._supervise(task, ", ".join(filter(None, parts)))
        if ending.signal:
            self._signals.append(ending.signal)
        self._raise_if_interrupted()
        if ending.error:
            raise ToolError(ending.error)
        # For a later `diff` of these folders.
        marks.leave(task.folder, "status", ending.status or 0)
        store_command(task.folder, command)
        traces = read_traces(task.folder)
        if hosts := sorted({file.host for file in traces} - {host_name(), ""}):
            self._note(f"New files that processes on {', '.join(hosts)} made were not removed.")
        return FinishedRun(
            ComparedRun(task.folder, tuple(command), ending.status, _tail(task.log), task.log),
            task.log,
            traces,
            ending.refusal,
            task.timeout if ending.timed_out else None,
            bool(_tail(f"{task.folder}.pythons")),
        )

    def undo(self) -> None:
        self._undo()
        self._raise_if_interrupted()

    def _undo(self) -> None:
        if self._has_changes:
            self._has_changes = False
            try:
                self._report(undo(record.journal_path(), self.folder))
            except (OSError, ValueError) as error:
                raise ToolError(f"cannot undo the command's changes to files: {error}") from None

    def _lock(self) -> AbstractContextManager[object]:
        lock = recovery.journal_lock()
        try:
            return lock.acquire(blocking=False)
        except Timeout:
            where = display_path(record.comparisons_folder())
            self._tell(f"waiting for the other comparison in {where} to end")
            return lock.acquire()

    def _say_what_is_protected(self) -> None:
        self._tell(f"the traces and the program's output go to {display_path(self.folder)}")
        obstacle = seccomp.why_unavailable()
        self._has_seccomp = not obstacle
        if obstacle:
            self._tell(
                f"warning: as {obstacle}, only what Python, sqlite3, torch and safetensors write is"
                " undone. Shell commands and other native code, such as h5py, are not protected"
            )
        self._tell(
            "its changes to files are undone after each run, except those made on other machines"
            " or by a daemon, as with srun or docker"
        )

    def _prepare(self, command: list[str], plan: Plan, variables: Mapping[str, str]) -> Task:
        folder, path = os.path.join(self.folder, str(self.count)), record.journal_path()
        ours = Inheritance(self.folder, str(self.count), mode="warn")
        environment = guarded_environment(ours, f"{folder}.pythons", os.devnull, plan)
        environment |= {record.FOLDER_VARIABLE: ours.folder, record.RUN_VARIABLE: ours.run}
        try:
            os.mkdir(folder)
            os.mkdir(scratch := f"{folder}.trackers")
            Path(f"{folder}.pythons").touch()
            task = Task(
                command,
                without_trackers({**environment, **variables}, scratch),
                folder,
                plan.steps or 0,
                self._timeout * (_SLOWER_WHEN_WATCHED if plan.detail else 1),
                path,
                [self.folder, *self._kept],
                self._since,
                self._has_seccomp,
            )
            with closing(journal.Journal(path)) as entries:
                if not self._has_changes:
                    self._has_changes = True
                    entries.append(journal.Beginning(self.folder, path, os.stat(path).st_ino))
                entries.append(journal.RunStarted(task.lease))
        except OSError as error:
            raise folders.unwritable(folder, error) from None
        return task

    def _supervise(self, task: Task, label: str) -> Ending:
        # The keeper finds the modules that we found, and is not guarded itself.
        environment = {name: value for name, value in os.environ.items() if name != VARIABLE}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        command = [sys.executable, "-P", "-c", f"from {Task.__module__} import main; main()"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        tree, ending = (
            ProcessTree(task.lease),
            Ending(error="the process supervising it was killed"),
        )
        keeper = start(command, environment, start_new_session=True, **pipes)
        assert keeper.stdin and keeper.stdout
        try:
            with self._bar(label, "step") as advance, suppress(EOFError, BrokenPipeError):
                if not advance:  # In a log, a notebook or a pipe, which would else be silent.
                    self._tell(f"starting {label.lower()}")
                keeper.stdin.write(pickle.dumps(task))
                keeper.stdin.flush()
                copying, told = "", time.monotonic()
                while isinstance(news := pickle.load(keeper.stdout), RunProgress):
                    if self._signals:
                        os.write(keeper.stdin.fileno(), b".")
                    if advance:
                        advance(news.steps, task.steps)
                    elif time.monotonic() - told > _QUIET:
                        told = time.monotonic()
                        self._tell(
                            f"{label.lower()}: step {news.steps:,} of at most {task.steps:,}"
                        )
                    if news.copying and news.copying != copying:
                        copying = news.copying
                        self._tell(f"copying {display_path(copying)}, which is opened for writing")
                ending = news
                keeper.wait()
        finally:
            tree.end(keeper)
            keeper.stdout.close()
            with suppress(OSError):
                keeper.stdin.close()
        return ending

    def _on_signal(self, number: int, frame: object) -> None:
        """It only takes note, so that no undoing is cut short."""
        self._signals.append(number)

    def _raise_if_interrupted(self) -> None:
        if self._signals:
            raise Interrupted(self._signals[0])

    def _report(self, undone: Undone) -> None:
        for note in undone.notes:
            self._note(note)
        if undone.size >= _MUCH and not any("--keep" in note for note in self.notes):
            [(folder, _)] = Counter(undone.folders).most_common(1)
            self._note(
                f"A run wrote {undone.size // 10**6:,} MB in {counted(undone.files, 'file')}, most"
                f" of it in {display_path(folder)}, and that was undone. If it is a download,"
                " name it in --keep, so that it is fetched once."
            )

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _tail(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        return file.read().decode(errors="replace")
    return ""

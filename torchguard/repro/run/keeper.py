"""The process that runs one command under protection, on behalf of a `Runner`.

It is a process of its own so that it outlives `kill -9` of the tool: then it ends the command, and
undoes its changes. It reads a Task from standard input, and writes pickled news to standard output.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torchguard.model.errors import ToolError
from torchguard.process.launch import host_name
from torchguard.repro.protocol.file_changes import PROTECTION_VARIABLE, Protection
from torchguard.repro.run import recovery
from torchguard.repro.run.files import seccomp
from torchguard.repro.run.files.hook_server import HookServer
from torchguard.repro.run.files.protect import Protector
from torchguard.repro.run.limit import Interrupted, run_to_limit
from torchguard.repro.run.processes import die_with_parent
from torchguard.repro.run.progress import ProgressReader
from torchguard.repro.run.starting import start


@dataclass(frozen=True)
class Task:
    command: list[str]
    environment: dict[str, str]
    folder: str
    """Of the run. Its other files are named after it."""
    steps: int
    timeout: float
    journal: str
    kept: list[str]
    since: float
    has_seccomp: bool

    @property
    def lease(self) -> str:
        return f"{self.folder}.lease"

    @property
    def log(self) -> str:
        return f"{self.folder}.log"


class RunProgress(NamedTuple):
    steps: int
    copying: str


@dataclass(frozen=True)
class Ending:
    status: int | None = None
    """None if the command was stopped."""
    refusal: str = ""
    timed_out: bool = False
    error: str = ""
    signal: int = 0


class _Keeper:
    def __init__(self, task: Task) -> None:
        self.is_orphan = False
        self._task, self._follower = task, ProgressReader(task.steps)
        self._is_told_to_stop = self._timed_out = False
        self._refusal = Path(f"{task.folder}.refusal")
        self._protector = Protector(task.journal, f"{task.folder}.saved", task.kept)
        self._server = HookServer()

    def run(self) -> Ending:
        task, server = self._task, self._server
        protection = Protection(
            host_name(), server.port, server.token, task.kept, task.since, str(self._refusal)
        )
        try:
            status = run_to_limit(
                task.command,
                {**task.environment, PROTECTION_VARIABLE: protection.to_text()},
                task.lease,
                self._follower,
                lambda: [task.folder],
                starter=self._start,
                may_go_on=self._may_go_on,
            )
        finally:
            refusal = self._why_refused()
            self._protector.close()
        return Ending(status, refusal, self._timed_out)

    def _start(self, *command: Any, **options: Any) -> subprocess.Popen[bytes]:
        """The threads start afterwards: a fork that goes on in Python must not have any."""
        with ExitStack() as stack:
            log = stack.enter_context(open(self._task.log, "ab"))
            preparations: list[Callable[[], None]] = [die_with_parent]
            if self._task.has_seccomp:
                preparations.append(stack.enter_context(seccomp.filtering(self._listen)))
            if sys.platform == "linux":
                options["preexec_fn"] = lambda: [prepare() for prepare in preparations]
            child = start(*command, **options, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._in_thread(lambda: self._server.answer_calls(self._protector))
        self._in_thread(self._await_word)
        return child

    def _listen(self, listener: int) -> None:
        self._in_thread(lambda: seccomp.answer_calls(listener, self._protector))

    def _in_thread(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._protector.refuse("a file", f"torchguard failed with {error!r}")

        threading.Thread(target=guarded, daemon=True).start()

    def _await_word(self) -> None:
        self.is_orphan = not os.read(0, 1)
        self._is_told_to_stop = True

    def _may_go_on(self) -> bool:
        with suppress(OSError):
            os.utime(self._task.journal)  # Its time tells a later command how long the run lived.
        if self._protector.copying:
            self._follower.stepped_at = time.monotonic()
        _send(RunProgress(self._follower.done, self._protector.copying))
        self._timed_out = self._follower.has_stalled(self._task.timeout)
        return not (self._is_told_to_stop or self._timed_out or self._why_refused())

    def _why_refused(self) -> str:
        with suppress(OSError):
            return os.fsdecode(self._refusal.read_bytes()).partition("\n")[0]
        return self._protector.refusal


def _send(news: RunProgress | Ending) -> None:
    # The tool may be gone, or suspended with a full pipe. Only the ending must reach it.
    if sys.platform != "win32" or sys.version_info >= (3, 12):
        with suppress(OSError):
            os.set_blocking(1, isinstance(news, Ending))
    with suppress(OSError):
        os.write(1, pickle.dumps(news))


def main() -> None:
    parent = os.getppid()
    with open(0, "rb", buffering=0, closefd=False) as tasks:
        task: Task = pickle.load(tasks)
    keeper = None
    try:
        ending = (keeper := _Keeper(task)).run()
    except Interrupted as interruption:
        ending = Ending(signal=interruption.number)
    except ToolError as error:
        ending = Ending(error=str(error))
    except OSError as error:
        ending = Ending(error=f"cannot protect the files: {error}")
    _send(ending)
    if (keeper and keeper.is_orphan) or os.getppid() != parent:
        recovery.recover_for_dead_tool()

"""Runs a traced command until it has taken its steps, and then ends all of it."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchguard.repro.protocol.lease import LEASE_VARIABLE
from torchguard.repro.run.processes import ProcessTree
from torchguard.repro.run.progress import ProgressReader
from torchguard.repro.run.starting import handling_signals, start

_PAUSE = 0.05
_RENEWAL = 0.5
_QUIET_JANITOR = "ignore:resource_tracker:UserWarning"


class Interrupted(KeyboardInterrupt):
    """We were told to end. The command has been ended first."""

    def __init__(self, number: int) -> None:
        self.number = number


def run_to_limit(
    command: list[str],
    environment: dict[str, str],
    lease: str,
    progress: ProgressReader,
    folders: Callable[[], Iterable[str]],
    *,
    starter: Callable[..., subprocess.Popen[bytes]] = start,
    may_go_on: Callable[[], bool] = lambda: True,
) -> int | None:
    """The command's status, or None if it was stopped. `may_go_on` is asked many times a second."""
    warnings = filter(None, (environment.get("PYTHONWARNINGS"), _QUIET_JANITOR))
    environment = {
        **environment,
        LEASE_VARIABLE: lease,
        "PYTHONUNBUFFERED": "1",  # What is in a buffer is lost with the process.
        "PYTHONWARNINGS": ",".join(warnings),
    }
    received: list[int] = []
    with (
        handling_signals(lambda number, frame: received.append(number)),
        _keeping_terminal(),
        _holding(Path(lease)) as renew,
    ):
        tree, child = ProcessTree(lease), None
        try:
            # In a session of its own, or Ctrl-C would reach it and it would save what it has.
            child = starter(command, environment, start_new_session=True)
            while (status := child.poll()) is None and not received:
                renew()
                progress.look(folders())
                if progress.is_finished(tree.members) or not may_go_on():
                    break
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_PAUSE)
        finally:
            tree.end(child)
    if received:
        raise Interrupted(received[0])
    progress.look(folders())
    return status


@contextmanager
def _holding(lease: Path) -> Iterator[Callable[[], None]]:
    due = 0.0

    def renew() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _RENEWAL
            with suppress(OSError):
                lease.touch()

    renew()
    try:
        yield renew
    finally:
        with suppress(OSError):
            lease.unlink()


@contextmanager
def _keeping_terminal() -> Iterator[None]:
    """A program that is killed cannot turn the echo or the cursor back on."""
    if sys.platform == "win32" or not os.isatty(2):
        yield
        return
    import termios

    before = termios.tcgetattr(2)
    try:
        yield
    finally:
        with suppress(OSError, termios.error):
            os.write(2, b"\x1b[?25h")
            # A job in the background would be suspended for trying.
            if os.tcgetpgrp(2) == os.getpgrp():
                termios.tcsetattr(2, termios.TCSANOW, before)

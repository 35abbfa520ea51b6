"""Runs a traced command until it has taken its steps, and then ends all of it."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from torchguard.cli.signals import handling_signals, start
from torchguard.model.trace import SUPERVISOR_VARIABLE
from torchguard.supervision.following import Follower
from torchguard.supervision.processes import Family

_PAUSE = 0.05
_QUIET_JANITOR = "ignore:resource_tracker:UserWarning"


class Interrupted(KeyboardInterrupt):
    """We were told to end. The command has been ended first."""

    def __init__(self, number: int) -> None:
        self.number = number


def run_to_limit(
    command: list[str],
    environment: dict[str, str],
    follower: Follower,
    folders: Callable[[], Iterable[str]],
    *,
    log: IO[bytes] | None = None,
    on_look: Callable[[], None] = lambda: None,
) -> int | None:
    """The command's status, or None if it was stopped. With a `log` it gets none of our streams."""
    warnings = filter(None, (environment.get("PYTHONWARNINGS"), _QUIET_JANITOR))
    environment = {
        **environment,
        SUPERVISOR_VARIABLE: str(os.getpid()),
        "PYTHONUNBUFFERED": "1",  # What is in a buffer is lost with the process.
        "PYTHONWARNINGS": ",".join(warnings),
    }
    streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} if log else {}
    received: list[int] = []
    with handling_signals(lambda number, frame: received.append(number)), _keeping_terminal():
        family = Family()
        # In a session of its own, or Ctrl-C would reach it and it would save what it has.
        child = start(command, environment, start_new_session=True, **streams)
        try:
            while (status := child.poll()) is None and not received:
                follower.look(folders())
                on_look()
                if follower.is_finished(family.members):
                    break
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_PAUSE)
        finally:
            family.end(child)
    if received:
        raise Interrupted(received[0])
    follower.look(folders())
    return status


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

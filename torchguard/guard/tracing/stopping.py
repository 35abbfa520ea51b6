"""Ends a run early, so that none of the program's own cleaning up or saving takes place."""

import multiprocessing
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from torchguard.model.liveness import is_alive
from torchguard.model.signals import held
from torchguard.model.trace import SUPERVISOR_VARIABLE
from torchguard.model.unpatched import os, time

_PAUSE = 0.1


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def wait_to_be_killed(*, is_on_record: bool) -> NoReturn:
    """If this process left, its parent or its shell script would go on.

    The supervisor learns from the trace that it may kill. Without that, waiting has no end.
    """
    try:
        held.__enter__()
        with suppress(ValueError):  # In another thread.
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # `held` lets a second one through.
        while is_on_record and _supervisor_lives():
            time.sleep(_PAUSE)
        for child in multiprocessing.active_children():
            if child.daemon:
                child.kill()
    finally:
        os._exit(0 if is_on_record else 1)


def _supervisor_lives() -> bool:
    pid = os.environ.get(SUPERVISOR_VARIABLE, "")
    return pid.isdecimal() and is_alive(int(pid))

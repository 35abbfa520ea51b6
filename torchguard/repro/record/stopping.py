"""Ends a run early, so that none of the program's own cleaning up or saving takes place."""

import multiprocessing
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from torchguard.process.signals import held
from torchguard.process.unpatched import open, os, time
from torchguard.repro.protocol.file_changes import PROTECTION_VARIABLE
from torchguard.repro.protocol.lease import LEASE_TIME, LEASE_VARIABLE

_PAUSE = 0.1


class LeaseWatch:
    def __init__(self) -> None:
        self._path = os.environ.get(LEASE_VARIABLE, "")
        # Only a run that will be undone may be cut short.
        self._is_trial = PROTECTION_VARIABLE in os.environ
        self._touched: int | None = None
        self._touched_at = self._looked_at = time.monotonic()

    def holds(self) -> bool:
        try:
            # Opened, since a network file system may answer `stat` from its cache.
            with open(self._path, "rb") as file:
                touched = os.fstat(file.fileno()).st_mtime_ns
        except FileNotFoundError:
            return False
        except OSError:
            return True
        # By this machine's clock alone.
        self._looked_at = time.monotonic()
        if touched != self._touched:
            self._touched, self._touched_at = touched, self._looked_at
        return self._looked_at - self._touched_at < LEASE_TIME

    def leave_if_abandoned(self) -> None:
        if self._is_trial and time.monotonic() - self._looked_at > 1 and not self.holds():
            wait_to_be_killed(self, is_on_record=False)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def wait_to_be_killed(lease: LeaseWatch, *, is_on_record: bool) -> NoReturn:
    """If this process left, its parent or its shell script would go on.

    The supervisor learns from the trace that it may kill. Without that, waiting has no end.
    """
    try:
        held.__enter__()
        with suppress(ValueError):  # In another thread.
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # `held` lets a second one through.
        while is_on_record and lease.holds():
            time.sleep(_PAUSE)
        for child in multiprocessing.active_children():
            if child.daemon:
                child.kill()
    finally:
        os._exit(0 if is_on_record else 1)

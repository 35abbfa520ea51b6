"""Finds every process of a command, suspends them all, and then kills them."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import psutil

from torchguard.repro.protocol.lease import LEASE_VARIABLE

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_JANITORS = ("resource_tracker import main", "torch_shm_manager")
"""They free the shared memory of the others once those are gone, and run none of the program."""
_PATIENCE = 3.0
_PATIENCE_FOR_DYING = 120.0
"""A killed process may take long to free its devices' memory, which the next run needs."""


class ProcessTree:
    """Made before the command starts.

    Its processes are our descendants, and all that have its lease in their environment, as the
    ranks do that a daemon starts for `srun`. On Linux orphans become our children, so none is lost.
    """

    def __init__(self, lease: str, *, has_descendants: bool = True) -> None:
        self._lease, self._has_descendants = lease, has_descendants
        self._bears_lease: dict[psutil.Process, bool] = {}
        # A shell that replaced itself with us may have left children, as with `> >(tee log)`.
        us = psutil.Process()
        self._strangers = {us, *us.parents(), *us.children(recursive=True)}
        _prctl(_SET_CHILD_SUBREAPER, has_descendants)

    def members(self) -> dict[psutil.Process, str]:
        """The status of each living one. Parents come before their children."""
        children: dict[int, list[psutil.Process]] = defaultdict(list)
        status = {}
        for process in psutil.process_iter():
            with suppress(psutil.Error), process.oneshot():
                if process not in self._strangers and not _is_gone(process):
                    status[process] = process.status()
                    children[process.ppid()].append(process)
        found = children.pop(os.getpid(), []) if self._has_descendants else []
        others = sorted((p for p in status if self._has_lease(p)), key=psutil.Process.create_time)
        members: dict[psutil.Process, str] = {}
        while found or others:
            process = (found or others).pop(0)
            members[process] = status[process]
            found += children.pop(process.pid, [])
        return members

    def end(self, command: subprocess.Popen[bytes] | None = None) -> bool:
        """Whether any was still there."""
        frozen = self._freeze()
        # Children first: the system wakes a stopped group whose parent has died.
        for process in reversed(frozen):
            _try(process.kill)
        if command:
            if sys.platform not in ("linux", "win32"):
                # Here an orphan without the lease is known only by its group.
                _try(lambda: os.killpg(command.pid, signal.SIGKILL))
            command.kill()
        _wait_until(lambda: not self.members(), _PATIENCE)
        _wait_until(lambda: not [p for p in self.members() if _try(p.kill)], _PATIENCE_FOR_DYING)
        if command:
            command.wait()
        for child in set(psutil.Process().children()) - self._strangers:
            with suppress(psutil.Error):
                child.wait(0)
        _prctl(_SET_CHILD_SUBREAPER, False)
        return bool(frozen)

    def _freeze(self) -> list[psutil.Process]:
        """Parents first, and again until none is awake: one may have forked meanwhile."""
        frozen: list[psutil.Process] = []

        def is_still() -> bool:
            members = {p: status for p, status in self.members().items() if not _is_janitor(p)}
            frozen[:] = members
            asleep = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
            return not [p for p in members if members[p] not in asleep and _try(p.suspend)]

        _wait_until(is_still, _PATIENCE)
        return frozen

    def _has_lease(self, process: psutil.Process) -> bool:
        # A daemon's child gets the job's environment only with `exec`, so no "no" is remembered.
        if not self._bears_lease.get(process):
            with suppress(psutil.Error, OSError):
                self._bears_lease[process] = process.environ().get(LEASE_VARIABLE) == self._lease
        return self._bears_lease.get(process, False)


def die_with_parent() -> None:
    if sys.platform == "linux":
        _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _is_gone(process: psutil.Process) -> bool:
    """A process shows as a zombie while its other threads still hold its files and devices."""
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1


def _is_janitor(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        words = " ".join(process.cmdline())
        return any(mark in words for mark in _JANITORS)
    return False


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _try(act: Callable[[], None]) -> bool:
    with suppress(psutil.Error, OSError):
        act()
        return True
    return False


def _wait_until(is_done: Callable[[], bool], patience: float) -> None:
    deadline = time.monotonic() + patience
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.005)

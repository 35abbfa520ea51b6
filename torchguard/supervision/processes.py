"""Every process below a command, and how to end them so that none can react."""

import ctypes
import glob
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

_SET_CHILD_SUBREAPER = 36
_JANITORS = (b"resource_tracker import main", b"torch_shm_manager")
"""They free the shared memory of the others once those are gone, and run none of the program."""
_PATIENCE = 3.0


class Family:
    """Made before the command starts. On Linux its orphans become our children, so none is lost."""

    def __init__(self) -> None:
        self._strangers: Collection[int] = ()
        # A shell that replaced itself with us may have left children, as with `> >(tee log)`.
        self._strangers = set(self.members())
        _adopt_orphans(True)

    def members(self) -> dict[int, str]:
        """The state of each living one, as `ps` spells it. Parents come before their children."""
        children = defaultdict(list)
        for pid, parent, state in _all_processes():
            if pid not in self._strangers:
                children[parent].append((pid, state))
        found = children.pop(os.getpid(), [])
        for pid, _ in found:
            found += children.pop(pid, [])
        return {pid: state for pid, state in found if state not in "ZX"}

    def end(self, command: subprocess.Popen[bytes]) -> None:
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(command.pid)], capture_output=True)
        else:
            self._kill(self._freeze())
            if sys.platform != "linux":
                # Here an orphan is known only by its group.
                _send(-command.pid, signal.SIGKILL)
        command.kill()
        command.wait()
        for pid, parent, state in _all_processes():
            if parent == os.getpid() and state == "Z" and pid not in self._strangers:
                with suppress(OSError):
                    os.waitpid(pid, os.WNOHANG)
        _adopt_orphans(False)

    def _freeze(self) -> list[int]:
        """Parents first, and again until none is awake: one may have forked meanwhile."""
        frozen: list[int] = []

        def is_still() -> bool:
            members = {pid: state for pid, state in self.members().items() if not _is_janitor(pid)}
            frozen[:] = members
            return not [p for p in members if members[p] not in "Tt" and _send(p, signal.SIGSTOP)]

        _wait_until(is_still)
        return frozen

    def _kill(self, frozen: list[int]) -> None:
        # Children first: the system wakes a stopped group whose parent has died.
        for pid in reversed(frozen):
            _send(pid, signal.SIGKILL)
        _wait_until(lambda: not self.members())
        _wait_until(lambda: not [pid for pid in self.members() if _send(pid, signal.SIGKILL)])
        for pid in frozen:
            # torch unlinks such a file right after making it, unless it is killed in between.
            for path in glob.glob(f"/dev/shm/torch_{pid}_*"):
                with suppress(OSError):
                    os.unlink(path)


def _all_processes() -> Iterator[tuple[int, int, str]]:
    """The id, parent and state of each."""
    if sys.platform == "linux":
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
                state, parent = file.read().rpartition(b")")[2].split()[:2]
                yield int(name), int(parent), state.decode()
    elif sys.platform != "win32":
        listing = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "state="]
        with subprocess.Popen(listing, stdout=subprocess.PIPE, text=True) as ps:
            rows = [line.split() for line in ps.stdout or ()]
        yield from ((int(r[0]), int(r[1]), r[2][0]) for r in rows if r[2:] and int(r[0]) != ps.pid)


def _is_janitor(pid: int) -> bool:
    with suppress(OSError):
        words = Path(f"/proc/{pid}/cmdline").read_bytes()
        return any(mark in words for mark in _JANITORS)
    return False


def _adopt_orphans(is_wanted: bool) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (is_wanted, 0, 0, 0)))


def _send(pid: int, number: int) -> bool:
    with suppress(OSError):
        os.kill(pid, number)
        return True
    return False


def _wait_until(is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.005)

"""A change that a process is about to make to a file, and whom it tells."""

import errno
from typing import Literal, NamedTuple, TypeAlias

from torchguard.process.unpatched import json, os

PROTECTION_VARIABLE = "TORCHGUARD_FILES"
PROBE, PROBE_ANSWER = "/proc/torchguard", errno.EALREADY
"""Removing this folder fails so in a process whose system calls are heard."""
WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
"""An `open` with none of these changes nothing."""

Action: TypeAlias = Literal["open", "make", "remove", "rename", "exchange", "link", "status"]
"""`make` is for all that cannot replace a file; `status` for modes, owners, times, attributes."""


class FileChange(NamedTuple):
    """Paths are absolute and hold no link to follow."""

    action: Action
    path: str
    target: str = ""
    flags: int = 0
    """Of an `open`. Truncating counts as one."""
    inode: tuple[int, int] | None = None
    """Of a file that is given by its descriptor, and may have lost its name."""


class Protection(NamedTuple):
    """Reaches every process of the command through the environment."""

    host: str
    port: int
    token: str
    kept: list[str]
    since: float
    refusal: str
    """A file in which a process that cannot reach the port says why the run must end."""

    def to_text(self) -> str:
        return json.dumps(self)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_kept(path: str, kept: list[str]) -> bool:
    """Whether changes to it stay. Devices and the kernel's own files hold nothing to undo."""
    if path.startswith(("/proc/", "/sys/", "/dev/")) and not path.startswith("/dev/shm/"):
        return True
    return any(is_within(path, folder) for folder in kept)


def is_bytecode(path: str) -> bool:
    folder, name = os.path.split(path)
    return "__pycache__" in (name, os.path.basename(folder))

"""The journal: what was there before each change, on disk before the change takes effect.

An entry is written without knowing whether its change will succeed, so undoing one that never
happened, or undoing it twice, does nothing.
"""

import json
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias, get_args


@dataclass
class Beginning:
    comparison: str
    """Its folder."""
    journal: str
    inode: int
    """Of the journal. One that was copied, or came with a download, is never replayed."""


@dataclass
class RunStarted:
    """A run, whose processes carry this lease."""

    lease: str


@dataclass
class Stash:
    """A folder of ours for saved files."""

    path: str


@dataclass
class Absent:
    path: str


@dataclass
class Saved:
    """The file that had this name now has the name `stashed`."""

    path: str
    stashed: str


@dataclass
class RemovedFolder:
    path: str
    inode: int


@dataclass
class Renamed:
    path: str
    target: str
    inode: int


@dataclass
class Exchanged:
    path: str
    target: str
    inode: int
    target_inode: int


@dataclass
class Contents:
    """Without a `copy`, the file can only have grown."""

    path: str
    inode: int
    size: int
    copy: str | None


@dataclass
class Status:
    path: str
    inode: int
    mode: int
    owner: tuple[int, int]
    times: tuple[int, int]
    attributes: dict[str, str]

    @staticmethod
    def of(path: str) -> "Status":
        found, attributes = os.lstat(path), dict[str, str]()
        if sys.platform == "linux" and hasattr(os, "listxattr") and not stat.S_ISLNK(found.st_mode):
            with suppress(OSError):
                attributes = {name: os.getxattr(path, name).hex() for name in os.listxattr(path)}
        owner, times = (found.st_uid, found.st_gid), (found.st_atime_ns, found.st_mtime_ns)
        return Status(path, found.st_ino, found.st_mode, owner, times, attributes)


JournalEntry: TypeAlias = (
    Beginning
    | RunStarted
    | Stash
    | Absent
    | Saved
    | RemovedFolder
    | Renamed
    | Exchanged
    | Contents
    | Status
)
_KINDS = {kind.__name__: kind for kind in get_args(JournalEntry)}


class Journal:
    """Raises OSError."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115

    def append(self, entry: JournalEntry) -> None:
        data = json.dumps([type(entry).__name__, *vars(entry).values()]).encode() + b"\n"
        end = self._file.tell()
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError:
            self._file.truncate(end)
            self._file.seek(end)
            raise

    def close(self) -> None:
        self._file.close()


def read_journal(path: str) -> Iterator[tuple[int, JournalEntry]]:
    """Each whole entry, with its offset. Raises OSError, and ValueError for damage."""
    offset = 0
    with open(path, "rb") as file:
        for line in file:
            if line.endswith(b"\n"):
                try:
                    kind, *fields = json.loads(line)
                    yield offset, _KINDS[kind](*fields)
                except (KeyError, TypeError, ValueError):
                    raise ValueError(f"it is damaged at byte {offset}") from None
            offset += len(line)

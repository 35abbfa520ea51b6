"""Replays the journal backwards. It deletes no data: what it takes away goes to `undone`."""

import errno
import math
import os
import shutil
import stat
import sys
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from torchguard.model.findings import display_path
from torchguard.repro.run.files import disks, journal
from torchguard.repro.run.files.disks import status_of

UNDONE = "undone"
ELSEWHERE = "elsewhere"
"""In `undone`: lists the folders on other disks that hold the rest."""
_INDEX = "paths.txt"
_WORTH_MOVING = 1 << 28
"""A larger file is not copied from one disk to another."""


@dataclass
class Undone:
    files: int = 0
    size: int = 0
    """Of what was taken away."""
    folders: dict[str, int] = field(default_factory=dict)
    """The same size, by the folder that it was taken from."""
    notes: list[str] = field(default_factory=list)
    """What is not as it was, and why."""


class _SomeoneElses(Exception):
    """There is evidence that another program has written the file."""


def undo(path: str, comparison: str, *, later_than: float | None = None) -> Undone:
    """No process of the command may be alive. A file changed `later_than` its end is left alone.

    Raises OSError and ValueError for the journal itself.
    """
    entries, written = list(journal.read_journal(path)), os.stat(path)
    replay = _Replay(os.path.join(comparison, UNDONE), later_than)
    with open(path, "r+b", buffering=0) as file:
        for offset, entry in reversed(entries):
            replay.undo(entry)
            # Whoever finishes this after a kill must not see the entry again.
            file.truncate(offset)
            if later_than:
                os.utime(path, ns=(written.st_atime_ns, written.st_mtime_ns))
    os.unlink(path)
    return replay.result


class _Replay:
    def __init__(self, undone: str, later_than: float | None) -> None:
        self.result = Undone()
        self._undone, self._later_than = undone, later_than
        self._open_for_writing = _open_for_writing()
        self._left: set[int] = set()
        self._remade: dict[int, int] = {}
        """The number that each folder had before it was removed and made again."""

    def undo(self, entry: journal.JournalEntry) -> None:
        try:
            self._dispatch(entry)
        except (_SomeoneElses, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            note = f"{display_path(getattr(entry, 'path', ''))} was not put back: {cause}."
            if earlier := getattr(entry, "stashed", None) or getattr(entry, "copy", None):
                note += f" What it held before is in {display_path(earlier)}."
            elif isinstance(entry, journal.Renamed):
                note += f" It is now {display_path(entry.target)}."
            self.result.notes.append(note)

    def _dispatch(self, entry: journal.JournalEntry) -> None:
        match entry:
            case journal.Absent(path):
                self._take_away(path)
            case journal.Saved(path, stashed) if os.path.lexists(stashed):
                self._put_back(path, stashed)
            case journal.RemovedFolder(path, inode) if not os.path.isdir(path):
                os.makedirs(path)
                self._remade[os.lstat(path).st_ino] = inode
            case journal.Renamed():
                self._rename_back(entry)
            case journal.Exchanged():
                self._exchange_back(entry)
            case journal.Contents():
                self._restore_contents(entry)
            case journal.Status():
                self._restore_status(entry)
            case journal.Stash(path):
                with suppress(OSError):  # It stays if it holds what could not be put back.
                    for name in os.listdir(path):
                        if name.endswith(".part"):
                            os.unlink(os.path.join(path, name))
                    os.rmdir(path)

    def _put_back(self, path: str, stashed: str) -> None:
        if (found := status_of(path)) and os.path.samestat(found, os.lstat(stashed)):
            os.unlink(stashed)
            return
        self._take_away(path)
        if os.path.lexists(path):
            raise _SomeoneElses("something that is not the command's has its name")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        shutil.move(stashed, path)

    def _rename_back(self, entry: journal.Renamed) -> None:
        path, target = entry.path, entry.target
        here, there = status_of(path), status_of(target)
        if there is None or self._number(here) == entry.inode:
            return
        if self._is_late(there) and there.st_ino != entry.inode:
            return
        self._left.add(there.st_ino)
        if here:
            is_folder = stat.S_ISDIR(here.st_mode) and stat.S_ISDIR(there.st_mode)
            if not is_folder or set(os.listdir(path)) & set(os.listdir(target)):
                raise _SomeoneElses("something that is not the command's has its name")
            for name in os.listdir(path):
                os.rename(os.path.join(path, name), os.path.join(target, name))
        os.rename(target, path)
        self._left.remove(there.st_ino)

    def _exchange_back(self, entry: journal.Exchanged) -> None:
        """In steps, since the run may have removed its own one of the two."""
        path, target, spare = entry.path, entry.target, f"{entry.target}.torchguard"
        here, there = status_of(path), status_of(target)
        if self._number(here) != entry.inode and self._number(there) != entry.target_inode:
            if here and not os.path.lexists(spare):
                os.rename(path, spare)
            if there:
                os.rename(target, path)
        if os.path.lexists(spare) and not os.path.lexists(target):
            os.rename(spare, target)

    def _number(self, found: os.stat_result | None) -> int | None:
        return self._remade.get(found.st_ino, found.st_ino) if found else None

    def _is_late(self, found: os.stat_result) -> bool:
        written = min(found.st_mtime, found.st_ctime)
        return not stat.S_ISDIR(found.st_mode) and written > (self._later_than or math.inf)

    def _check_ours(self, found: os.stat_result) -> None:
        if (found.st_dev, found.st_ino) in self._open_for_writing:
            cause = "another program has it open for writing"
        elif self._is_late(found):
            cause = "it was written after the comparison had ended"
        else:
            return
        self._left.add(found.st_ino)
        raise _SomeoneElses(cause)

    def _take_away(self, path: str) -> None:
        if (found := status_of(path)) is None or found.st_ino in self._left:
            return
        if stat.S_ISDIR(found.st_mode):
            with suppress(OSError):  # What is still in it is kept on purpose, or someone else's.
                os.rmdir(path)
            return
        self._check_ours(found)
        if found.st_nlink > 1 or stat.S_ISSOCK(found.st_mode) or stat.S_ISFIFO(found.st_mode):
            os.unlink(path)
        else:
            self._move_out(path, found, self._place_for(path, found.st_size))

    def _move_out(self, path: str, found: os.stat_result, place: str) -> None:
        folder = os.path.dirname(path)
        try:
            if found.st_size <= _WORTH_MOVING or disks.is_one_mount(folder, self._undone):
                shutil.move(path, place)
                return
        except OSError:
            with suppress(OSError):
                os.unlink(place)
        comparison = os.path.basename(os.path.dirname(self._undone))
        near = os.path.join(disks.highest_writable(folder), f".torchguard-undone-{comparison}")
        if not os.path.isdir(near):
            os.mkdir(near, 0o700)
            self._write_down(ELSEWHERE, near)
            self.result.notes.append(f"Some of what was taken away lies in {display_path(near)}.")
        os.rename(path, os.path.join(near, os.path.basename(place)))

    def _place_for(self, path: str, size: int) -> str:
        result, folder = self.result, os.path.dirname(path)
        result.files, result.size = result.files + 1, result.size + size
        result.folders[folder] = result.folders.get(folder, 0) + size
        name = f"{os.urandom(4).hex()}-{os.path.basename(path)[-60:]}"
        self._write_down(_INDEX, f"{name}\t{path}")
        return os.path.join(self._undone, name)

    def _write_down(self, name: str, line: str) -> None:
        with suppress(OSError):  # A full disk must not stop the undoing.
            os.makedirs(self._undone, exist_ok=True)
            with open(os.path.join(self._undone, name), "ab") as file:
                file.write(os.fsencode(line) + b"\n")

    def _restore_contents(self, entry: journal.Contents) -> None:
        path, copy, found = entry.path, entry.copy, status_of(entry.path)
        if copy and not os.path.exists(copy):
            return
        if found is None or found.st_ino != entry.inode:
            raise _SomeoneElses("another program has removed or replaced it")
        changed = _changed_chunks(copy, path) if copy else []
        if changed or found.st_size != entry.size:
            self._check_ours(found)
            if not copy and found.st_size < entry.size:
                self._left.add(found.st_ino)
                raise _SomeoneElses("another program has shortened it")
            self._keep_what_was_written(path, found.st_size, None if copy else entry.size)
            with open(path, "r+b") as file:
                file.truncate(entry.size)
                with open(copy or os.devnull, "rb", buffering=0) as old:
                    for start in changed:
                        file.seek(start)
                        file.write(disks.chunk_at(old, start))
        if copy:
            os.unlink(copy)

    def _keep_what_was_written(self, path: str, size: int, appended_at: int | None) -> None:
        place = self._place_for(path, size - (appended_at or 0))
        try:
            if appended_at is None:
                disks.copy_file(path, place)
            else:
                with open(path, "rb") as file, open(place, "wb") as tail:
                    file.seek(appended_at)
                    shutil.copyfileobj(file, tail)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            self.result.notes.append(f"There was no room to keep the changes to {path}.")

    def _restore_status(self, then: journal.Status) -> None:
        path, is_folder = then.path, stat.S_ISDIR(then.mode)
        if not os.path.lexists(path) or (now := journal.Status.of(path)).inode in self._left:
            return
        # A folder may have been removed and made again.
        if not (stat.S_ISDIR(now.mode) if is_folder else now.inode == then.inode):
            return
        if sys.platform != "win32" and now.owner != tuple(then.owner):
            os.chown(path, *then.owner, follow_symlinks=False)
        if sys.platform == "linux":
            for name in now.attributes.keys() - then.attributes.keys():
                os.removexattr(path, name)
            for name, value in then.attributes.items() - now.attributes.items():
                os.setxattr(path, name, bytes.fromhex(value))
        if os.lstat(path).st_mode != then.mode and not stat.S_ISLNK(then.mode):
            os.chmod(path, stat.S_IMODE(then.mode))
        if now.times[1] != then.times[1]:
            # Only its owner can set the time of a shared folder, such as /tmp.
            with suppress(*[PermissionError] * is_folder):
                follow = not stat.S_ISLNK(then.mode)
                os.utime(path, ns=(then.times[0], then.times[1]), follow_symlinks=follow)


def _changed_chunks(copy: str, path: str) -> list[int]:
    """By the bytes: a write through a memory map may leave the time as it was."""
    with open(copy, "rb", buffering=0) as old, open(path, "rb", buffering=0) as new:
        starts = sorted({*disks.data_chunks(old), *disks.data_chunks(new)})
        return [at for at in starts if disks.chunk_at(old, at) != disks.chunk_at(new, at)]


def _open_for_writing() -> set[tuple[int, int]]:
    """The files that other programs hold so, as far as this user may know."""
    held = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files() if process.pid != os.getpid() else ():
                if getattr(file, "mode", "r") != "r" and (found := status_of(file.path)):
                    held.add((found.st_dev, found.st_ino))
    return held

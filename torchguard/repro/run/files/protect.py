"""Before a change to a file takes effect, saves what it will destroy."""

import errno
import os
import shutil
import stat
import sys
import threading
import time
from contextlib import suppress
from itertools import count

from torchguard.model.findings import display_path
from torchguard.repro.protocol.file_changes import FileChange, is_bytecode, is_kept, is_within
from torchguard.repro.run.files import journal
from torchguard.repro.run.files.disks import copy_file, highest_writable, is_one_mount, status_of

Inode = tuple[int, int]

_CHEAP_TO_COPY = 1 << 24
_RENAME_PATIENCE = 0.1


class Protector:
    """For one run. Any thread may call it."""

    def __init__(self, journal_path: str, stash: str, kept: list[str]) -> None:
        self.kept = kept
        self.refusal = ""
        """Why the run must end. From then on, no change may be let through."""
        self.copying = ""
        self._journal = journal.Journal(journal_path)
        self._lock = threading.Lock()
        self._is_closed = False
        self._names = count()
        self._stashes = [self._new_stash(stash)]
        self._ours = [journal_path, stash]
        self._stash_for: dict[str, str] = {}
        self._made: set[tuple[Inode, str]] = set()
        """Names, each in its folder, that the run has made. Their files need no saving."""
        self._old: set[Inode] = set()
        """Files from before the run, which may have come to bear such a name."""
        self._stashed: dict[Inode, str] = {}
        self._with_status: set[Inode] = set()
        self._with_size: set[Inode] = set()
        self._with_copy: set[Inode] = set()
        self._renaming: tuple[str, Inode, float] | None = None

    def allows(self, change: FileChange) -> bool:
        with self._lock:
            if self.refusal or self._is_closed:
                return False
            try:
                self._await_rename()
                self._protect(change)
            except (FileNotFoundError, NotADirectoryError) as error:
                # Another process may have been quicker, and then there is nothing left to save.
                if os.path.lexists(change.target or change.path):
                    self.refuse(change.target or change.path, str(error.strerror))
            except OSError as error:
                self.refuse(change.target or change.path, str(error.strerror))
            return not self.refusal

    def refuse(self, path: str, cause: str) -> None:
        self.refusal = self.refusal or f"{display_path(path)} cannot be protected: {cause}"

    def close(self) -> None:
        self._is_closed = True
        with self._lock:
            self._journal.close()

    def _protect(self, change: FileChange) -> None:
        action, path, target, flags, inode = change
        found = status_of(path)
        if inode and (found is None or _inode(found) != inode):
            if inode not in self._stashed:
                return
            found = os.lstat(path := self._stashed[inode])
        else:
            if action not in ("open", "status"):  # Those may come through an open descriptor.
                self._keep_out(change)
            if not target and self._stays(path) and not (found and _inode(found) in self._old):
                return
        if action == "link":
            self._link(path, found, target)
        elif found is None:
            if action == "make" or (action == "open" and flags & os.O_CREAT):
                self._make(path)
        elif action == "open":
            self._open(path, found, flags)
        elif action == "remove":
            self._remove(path, found)
        elif action == "status":
            # Undoing what was done in a folder needs the rights that it then had.
            if stat.S_ISDIR(found.st_mode) or not self._is_new(path, found):
                self._journal.append(journal.Status.of(path))
        elif target:
            self._rename(path, found, target, exchanges=action == "exchange")

    def _stays(self, path: str) -> bool:
        if is_kept(path, self.kept):
            return True
        if not is_bytecode(path):
            return False
        # A folder that the run made could not be removed with bytecode left in it.
        source = os.path.dirname(path[: path.rindex("__pycache__")])
        return not ((found := status_of(source)) and self._is_new(source, found))

    def _keep_out(self, change: FileChange) -> None:
        for path in filter(None, (change.path, change.target)):
            moves = change.action in ("rename", "exchange")
            if any(is_within(path, o) or (moves and is_within(o, path)) for o in self._ours):
                cause = "the journal of changes is kept there; set TORCHGUARD_DIR to another folder"
                raise OSError(errno.EBUSY, cause)

    def _is_new(self, path: str, found: os.stat_result) -> bool:
        return _inode(found) not in self._old and _name(path) in self._made

    def _make(self, path: str) -> None:
        if self._may_change_folder(path):
            self._journal.append(journal.Absent(path))
            self._made.add(_name(path))

    def _open(self, path: str, found: os.stat_result, flags: int) -> None:
        inode = _inode(found)
        writes = flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC)
        will_fail = (flags & os.O_CREAT and flags & os.O_EXCL) or not os.access(path, os.W_OK)
        if will_fail or not writes or not stat.S_ISREG(found.st_mode):
            return
        if inode in self._with_copy or self._is_new(path, found):
            return
        # Its other names are meant to show what is written.
        is_shared = found.st_nlink > 1 and found.st_size <= _CHEAP_TO_COPY
        if flags & os.O_TRUNC and found.st_size and not is_shared:
            with suppress(OSError):
                if self._may_change_folder(path):
                    self._replace_by_empty(path, found)
                    return
            found = os.lstat(path)
        only_appends = flags & os.O_APPEND and not flags & (os.O_RDWR | os.O_TRUNC)
        if not (only_appends and inode in self._with_size):
            self._note_status(path, found)
            copy = None if only_appends or not found.st_size else self._stash_name(path, near=False)
            self._journal.append(journal.Contents(path, found.st_ino, found.st_size, copy))
            if copy:
                self._copy(path, found, copy)
            (self._with_size if only_appends else self._with_copy).add(inode)

    def _remove(self, path: str, found: os.stat_result) -> None:
        if not self._may_change_folder(path):
            return
        if stat.S_ISDIR(found.st_mode):
            self._journal.append(journal.Status.of(path))
            self._journal.append(journal.RemovedFolder(path, found.st_ino))
        elif not self._is_new(path, found):
            stashed = self._begin_saving(path, found)
            try:
                os.link(path, stashed, follow_symlinks=False)
            except (OSError, NotImplementedError):
                # Some disks have no hard links, and Linux refuses them to others' files.
                self._save_without_link(path, found, stashed)

    def _save_without_link(self, path: str, found: os.stat_result, stashed: str) -> None:
        try:
            self._replace_by_empty(path, found)
        except OSError as error:
            if error.errno == errno.EXDEV and stat.S_ISREG(found.st_mode):
                self._copy(path, found, stashed)
                shutil.copystat(path, stashed)
            elif error.errno not in (errno.EPERM, errno.EBUSY):  # Nor can the program remove it.
                raise

    def _link(self, path: str, found: os.stat_result | None, target: str) -> None:
        if found and not self._is_new(path, found):
            self._old.add(_inode(found))
        if not (os.path.lexists(target) or self._stays(target)):
            self._make(target)

    def _rename(self, path: str, found: os.stat_result, target: str, *, exchanges: bool) -> None:
        there, is_new = status_of(target), self._is_new(path, found)
        if self._stays(target) and (is_new or self._stays(path)) and not exchanges:
            return
        if _does_nothing(path, found, target, there, exchanges=exchanges):
            return
        if not (self._may_change_folder(path) and self._may_change_folder(target)):
            return
        if not is_one_mount(os.path.dirname(path), os.path.dirname(target)):
            return
        if not is_new:
            self._old.add(_inode(found))
        if there and not self._is_new(target, there):
            self._old.add(_inode(there))
        if exchanges and there:
            self._journal.append(journal.Exchanged(path, target, found.st_ino, there.st_ino))
        else:
            if there:
                self._remove(target, there)
            else:
                self._journal.append(journal.Absent(target))
            self._made.add(_name(target))
            self._journal.append(journal.Renamed(path, target, found.st_ino))
        self._renaming = path, _inode(found), time.monotonic() + _RENAME_PATIENCE

    def _await_rename(self) -> None:
        """Until it has happened, another thread's change would be judged by the wrong file."""
        if self._renaming:
            (path, inode, deadline), self._renaming = self._renaming, None
            while (now := status_of(path)) and _inode(now) == inode and time.monotonic() < deadline:
                time.sleep(0.0002)

    def _may_change_folder(self, path: str) -> bool:
        """If so, the time of the folder that holds `path` is noted."""
        folder = os.path.dirname(path)
        found = status_of(folder)
        if not (found and stat.S_ISDIR(found.st_mode) and os.access(folder, os.W_OK)):
            return False
        self._note_status(folder, found)
        return True

    def _note_status(self, path: str, found: os.stat_result) -> None:
        if _inode(found) not in self._with_status:
            self._journal.append(journal.Status.of(path))
            self._with_status.add(_inode(found))

    def _replace_by_empty(self, path: str, found: os.stat_result) -> None:
        """The file itself goes to the stash, at no cost. Whoever has it open keeps it whole."""
        stashed = self._begin_saving(path, found)
        os.rename(path, stashed)
        self._make(path)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        if sys.platform != "win32":
            with suppress(OSError):
                os.chown(path, found.st_uid, found.st_gid)
        with suppress(OSError):
            shutil.copystat(stashed, path)

    def _begin_saving(self, path: str, found: os.stat_result) -> str:
        stashed = self._stash_name(path, near=True)
        self._journal.append(journal.Saved(path, stashed))
        self._old.add(_inode(found))
        self._stashed[_inode(found)] = stashed
        return stashed

    def _copy(self, path: str, found: os.stat_result, copy: str) -> None:
        def check() -> None:
            if self._is_closed:
                raise InterruptedError(errno.EINTR, "the run has ended")

        size = min(found.st_size, getattr(found, "st_blocks", found.st_size) * 512)
        if size > shutil.disk_usage(os.path.dirname(copy)).free:
            cause = f"it is opened for writing, and there is no room for a copy of {size:,} bytes"
            raise OSError(errno.ENOSPC, cause)
        self.copying = path
        try:
            copy_file(path, copy, check)
        finally:
            self.copying = ""

    def _stash_name(self, path: str, *, near: bool) -> str:
        """On the file's own mount. A copy need not be `near`, if nothing there is writable."""
        folder = os.path.dirname(path)
        if folder not in self._stash_for:
            stash = next((s for s in self._stashes if is_one_mount(s, folder)), None)
            if stash is None:
                holder = highest_writable(folder)
                if not (near or os.access(holder, os.W_OK)):
                    return os.path.join(self._stashes[0], str(next(self._names)))
                self._note_status(holder, os.lstat(holder))
                name = f".torchguard-saved-{os.urandom(4).hex()}"
                self._stashes.append(stash := self._new_stash(os.path.join(holder, name)))
                self._ours.append(stash)
            self._stash_for[folder] = stash
        return os.path.join(self._stash_for[folder], str(next(self._names)))

    def _new_stash(self, path: str) -> str:
        self._journal.append(journal.Stash(path))
        os.mkdir(path, 0o700)
        return path


def _does_nothing(
    path: str, found: os.stat_result, target: str, there: os.stat_result | None, *, exchanges: bool
) -> bool:
    """Whether a rename is sure to fail, or is between two names of one file."""
    if is_within(target, path) or is_within(path, target):
        return True
    if there is None or _inode(there) == _inode(found):
        return exchanges or there is not None
    is_folder = stat.S_ISDIR(there.st_mode)
    if not exchanges and is_folder and os.access(target, os.R_OK) and os.listdir(target):
        return True
    return not exchanges and is_folder != stat.S_ISDIR(found.st_mode)


def _inode(found: os.stat_result) -> Inode:
    return found.st_dev, found.st_ino


def _name(path: str) -> tuple[Inode, str]:
    """It stays the same when a folder above is renamed."""
    folder, name = os.path.split(path)
    return _inode(os.lstat(folder)), name

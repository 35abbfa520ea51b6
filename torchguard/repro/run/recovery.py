"""Finishes the undoing for a comparison that was killed outright."""

import os
import time
from contextlib import suppress

from filelock import BaseFileLock, FileLock, Timeout

from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path
from torchguard.model.record import comparisons_folder, journal_path
from torchguard.repro.protocol.lease import LEASE_TIME
from torchguard.repro.run.files.journal import Beginning, RunStarted, read_journal
from torchguard.repro.run.files.undo import UNDONE, undo
from torchguard.repro.run.processes import ProcessTree

_MARGIN = LEASE_TIME + 5
"""For how long after the journal's last touch the command may still have been writing."""


def journal_lock() -> BaseFileLock:
    """Two comparisons at once would each save the other's changes as the user's files."""
    return FileLock(os.path.join(comparisons_folder(), "lock"))


def recover_unless_in_use() -> list[str]:
    """What to tell the user."""
    try:
        with journal_lock().acquire(blocking=False):
            return recover()
    except Timeout:
        return []
    except (ToolError, OSError) as error:
        return [f"warning: {error}"]


def recover_for_dead_tool() -> None:
    # The lock is free an instant after its holder's pipes have closed.
    with suppress(Timeout, ToolError), journal_lock().acquire(timeout=2):
        if notes := recover()[1:]:
            with open(os.path.join(comparisons_folder(), "untold"), "wb") as file:
                file.write(os.fsencode("\n".join(notes)))


def untold() -> list[str]:
    """What could not be put back when nobody was there to be told."""
    with suppress(OSError), open(os.path.join(comparisons_folder(), "untold"), "rb") as file:
        os.unlink(file.name)
        return os.fsdecode(file.read()).splitlines()
    return []


def recover() -> list[str]:
    """What to tell the user. The caller holds the lock. Raises ToolError."""
    path = journal_path()
    try:
        found, entries = os.stat(path), [entry for _, entry in read_journal(path)]
        if not entries:
            os.unlink(path)
            return []
        first = entries[0]
        if not (
            isinstance(first, Beginning) and (first.journal, first.inode) == (path, found.st_ino)
        ):
            raise ValueError("it was written in another place")
        leases = [entry.lease for entry in entries if isinstance(entry, RunStarted)]
        was_running = [ProcessTree(lease, has_descendants=False).end() for lease in leases]
        for lease in leases:
            with suppress(FileNotFoundError):
                os.unlink(lease)
        ended = time.time() if any(was_running) else found.st_mtime
        undone = undo(path, first.comparison, later_than=ended + _MARGIN)
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise ToolError(
            f"cannot undo the comparison that left {display_path(path)}: {error}. The files that it"
            f" saved are in {display_path(comparisons_folder())}/*/*.saved; take what you need, and"
            " delete the journal"
        ) from None
    where = display_path(os.path.join(first.comparison, UNDONE))
    taken = f"; what was taken away is in {where}" if undone.files else ""
    return [f"finished undoing a comparison that was killed{taken}", *undone.notes]

"""One process's file of events, on a disk that may fill up or lose it."""

from collections.abc import Callable
from contextlib import suppress

from torchguard.guard import UNWRITTEN, tell_run_command
from torchguard.model.record import Event
from torchguard.process import line_files
from torchguard.process.unpatched import open, os
from torchguard.records import marks


class RecordFile:
    def __init__(self, folder: str, name: str) -> None:
        self.was_begun = False
        self._folder = folder
        self._path = os.path.join(folder, name)
        self._is_whole = self._is_marked = False

    def append(self, events: list[Event], history: Callable[[], list[Event]]) -> bool:
        """Add `events`, and say whether the file had been deleted. Raises OSError.

        A file that is new, lost or behind gets `history` first.
        """
        was_lost = False
        is_whole, self._is_whole = self._is_whole, False
        try:
            if not is_whole:
                raise FileNotFoundError
            line_files.append(self._path, line_files.as_lines(events))
        except FileNotFoundError:
            make_records_folder(self._folder)
            line_files.replace(self._path, line_files.as_lines([*history(), *events]))
            was_lost = is_whole
            self._unmark()
        self._is_whole = self.was_begun = True
        return was_lost

    def outdate(self) -> None:
        self._is_whole = False

    def mark_behind(self) -> None:
        """Tell readers that a write has failed. An empty file needs no room on the disk."""
        if self._is_marked:
            return
        self._is_marked = True
        with suppress(OSError):
            # Without a file, the run would be passed over for an older one.
            open(self._path, "ab").close()
        run, name = os.path.split(self._path)
        if not marks.leave(run, "unwritten", name):
            marks.leave(self._folder, "unrecorded", marks.NO_ROOM)
            tell_run_command(UNWRITTEN)

    def _unmark(self) -> None:
        if self._is_marked:
            self._is_marked = False
            run, name = os.path.split(self._path)
            marks.remove(run, "unwritten", name)
            marks.remove(self._folder, "unrecorded", marks.NO_ROOM)


def make_records_folder(folder: str) -> None:
    """A folder that we make ignores itself in git. One that exists is the user's business."""
    with suppress(FileExistsError):
        os.makedirs(folder)
        with open(os.path.join(folder, ".gitignore"), "w") as file:
            file.write("*\n")

"""The folders of comparisons: a new one for each, and the removal of old ones."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from torchguard.model import record
from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path
from torchguard.repro.run.files.undo import ELSEWHERE, UNDONE

KEPT = 5
FINISHED = "finished"
_OURS = re.compile(r"\d{8}-\d{6}-\d+(-\d+)?")


def new_folder() -> str:
    """The caller holds the journal's lock. Raises OSError."""
    parent = Path(record.comparisons_folder())
    earlier = sorted(path for path in parent.iterdir() if _OURS.fullmatch(path.name))
    # One that holds a file which could not be put back is for the user to delete.
    for folder in (path for path in earlier if not any(path.glob("*.saved/*"))):
        # What was taken away for one that was killed has only just been announced.
        if folder != earlier[-1] or (folder / FINISHED).exists():
            _empty_undone(folder)
        if folder in earlier[: -(KEPT - 1)]:
            shutil.rmtree(folder, ignore_errors=True)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    folder = parent / (f"{name}-{len(earlier)}" if parent / name in earlier else name)
    folder.mkdir()
    return str(folder)


def _empty_undone(folder: Path) -> None:
    with suppress(OSError):
        for line in os.fsdecode((folder / UNDONE / ELSEWHERE).read_bytes()).splitlines():
            if os.path.basename(line) == f".torchguard-undone-{folder.name}":
                shutil.rmtree(line, ignore_errors=True)
    shutil.rmtree(folder / UNDONE, ignore_errors=True)


def unwritable(folder: str, error: OSError) -> ToolError:
    return ToolError(
        f"cannot write in {display_path(folder)}: {error.strerror};"
        f" set {record.FOLDER_VARIABLE} to a writable folder"
    )

"""Empty files, which fit on a full disk, that mark lost events, unguarded processes and status."""

from contextlib import suppress
from typing import Literal, TypeAlias

from torchguard.process.unpatched import open, os

Kind: TypeAlias = Literal[
    "unwritten",  # the record of this name lacks events that could not be written
    "unguarded",  # the guard could not start in this process
    "untraced",  # a trace could not be written, for the error of this number
    "status",  # the command under `torchguard run` ended with this status
    "stopped",  # `torchguard run --steps` ended the command after this many steps
    "unrecorded",  # beside the runs: a program has run since the latest, and left no record
]
UNGUARDED, NO_ROOM = "latest", "unwritable"
"""Why it left none: it guarded nothing, or its run's folder could not be made."""


def leave(folder: str, kind: Kind, subject: object) -> bool:
    """Whether it could be done. The folder is not made."""
    try:
        open(_path(folder, kind, subject), "ab").close()
    except OSError:
        return False
    return True


def remove(folder: str, kind: Kind, subject: object) -> None:
    with suppress(OSError):
        os.unlink(_path(folder, kind, subject))


def subjects(folder: str, kind: Kind) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    return [name.removesuffix(_ending(kind)) for name in names if name.endswith(_ending(kind))]


def set_unrecorded(records_folder: str, is_unrecorded: bool) -> None:
    """Say whether the program that ran last is missing from the folder."""
    (leave if is_unrecorded else remove)(records_folder, "unrecorded", UNGUARDED)
    remove(records_folder, "unrecorded", NO_ROOM)


def _path(folder: str, kind: Kind, subject: object) -> str:
    return os.path.join(folder, f"{subject}{_ending(kind)}")


def _ending(kind: Kind) -> str:
    return f".{kind}.mark"

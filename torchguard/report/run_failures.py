"""The report's messages for a program that crashed or was killed, and for incomplete records."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress

from torchguard.records import marks
from torchguard.records.process_record import Launch
from torchguard.report.counts import counted


def losses(folders: Sequence[str], *, had_fault: bool) -> Iterator[str]:
    """The ways, damaged lines aside, in which a finding may have been lost."""
    if had_fault:
        yield "A fault in the guard may have left a change unjudged"
    if unwritten := len(_marked(folders, "unwritten")):
        yield f"Part of the record of {counted(unwritten, 'process')} could not be written"
    if _marked(folders, "unguarded"):
        yield "The guard could not start in every process"


def statuses(folders: Sequence[str]) -> list[int]:
    """Of the commands under `torchguard run`; negative for a signal."""
    marked = _marked(folders, "status")
    return sorted({int(status) for status in marked if status.removeprefix("-").isdecimal()})


def was_stopped(folders: Sequence[str]) -> bool:
    return bool(_marked(folders, "stopped"))


def failed(status: int) -> str:
    if status > 0:
        return f"The command failed with status {status}"
    name = f"signal {-status}"
    with suppress(ValueError):
        name = signal.Signals(-status).name
    return f"The command was killed by {name}"


def uncaught(error: str, launch: Launch | None) -> str:
    program = f" ({launch.argv[0]})" if launch and launch.argv else ""
    return f"The program{program} crashed with an uncaught {error}"


def _marked(folders: Sequence[str], kind: marks.Kind) -> list[str]:
    return [subject for folder in folders for subject in marks.subjects(folder, kind)]

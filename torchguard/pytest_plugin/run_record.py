"""What only the record can tell the summary: a crashed worker's findings, and what was lost."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TypedDict

from torchguard.model.errors import ToolError
from torchguard.model.findings import Finding
from torchguard.model.record import Found, Frame
from torchguard.records.process import Process
from torchguard.records.runs import record_files
from torchguard.report.counts import counted
from torchguard.report.merging import read_runs


class _Recovered(TypedDict):
    rule: str
    message: str
    fix: str
    path: str
    line: int
    source: str
    related: list[Frame]


Shown = Found | _Recovered


class RunRecord:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def of_process(self, pid: int) -> tuple[Sequence[Shown], bool] | None:
        """Its findings, and whether it guarded torch. None if its record cannot be read."""
        with suppress(ToolError):
            # Named HOST-PID-RANDOM. Of those with one id, the last to start is meant.
            files = [f for f in record_files(self._folder) if f[0].split("-")[-2:-1] == [str(pid)]]
            if files:
                process = Process(max(files, key=lambda file: file[1])[0])
                standing = [_recovered(s.finding) for s in process.sightings if not s.lapsed]
                return standing, process.torch is not None
        return None

    def losses(self) -> list[str]:
        """The ways in which a finding may have been lost."""
        try:
            run = read_runs([self._folder]).run
        except ToolError as error:
            return [f"The record of this run is lost: {error}"]
        assert run
        damage = f"The record has {counted(run.damaged_count, 'damaged line')}"
        return [*run.losses, damage] if run.damaged_count else [*run.losses]


def _recovered(finding: Finding) -> _Recovered:
    return {
        "rule": finding.rule,
        "message": finding.message,
        "fix": finding.fix,
        "path": finding.path,
        "line": finding.line,
        "source": finding.source,
        "related": [
            {"path": p.path, "line": p.line, "message": p.message} for p in finding.related
        ],
    }

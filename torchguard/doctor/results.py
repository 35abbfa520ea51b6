"""The doctor's result log: a JSON line before each self-test ("probe"), and one after it."""

import json
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

GROUPS = ("seeds", "switches", "flags", "loaders", "children", "gpus", "freezes", "record")
"""In the order in which they run: seeding, starting CUDA and freezing cannot be undone."""


class ProbeStatus(StrEnum):
    BEGUN = "begun"
    WORKS = "works"
    FAILS = "FAILS"
    NOT_TRIED = "not tried"


@dataclass(frozen=True)
class ProbeResult:
    group: str
    name: str
    status: ProbeStatus
    reason: str = ""


END = ProbeResult("", "", ProbeStatus.BEGUN)
"""The last line, once every probe has run. An exit status of 0 would not prove that."""


def append(path: Path, result: ProbeResult) -> None:
    with path.open("a") as file:
        file.write(json.dumps(asdict(result)) + "\n")


def read(path: Path) -> list[ProbeResult]:
    *whole_lines, _ = path.read_text().split("\n")
    rows = map(json.loads, whole_lines)
    return [ProbeResult(**{**row, "status": ProbeStatus(row["status"])}) for row in rows]

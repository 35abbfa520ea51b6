"""What the summary needs from files: a crashed worker's findings, what was lost, the baseline.

`report.for_pytest` reads them, in another process.
"""

import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypedDict

import torchguard
from torchguard.model.errors import ToolError
from torchguard.model.record import Frame
from torchguard.process.unpatched import json, os
from torchguard.records.baseline import Baseline, BaselineKey

_READER = """
import json, sys
sys.path += json.load(sys.stdin)
from torchguard.report.for_pytest import main
main()
"""


class Shown(TypedDict):
    """The part of a finding that the summary shows."""

    rule: str
    message: str
    fix: str
    path: str
    line: int
    source: str
    related: list[Frame]


class RunRecord:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def of_process(self, pid: int) -> tuple[Sequence[Shown], bool] | None:
        """Its findings, and whether it guarded torch. None if its record cannot be read."""
        with suppress(ToolError):
            if answer := _ask("findings", self._folder, str(pid)):
                return answer[0], answer[1]
        return None

    def losses(self) -> list[str]:
        """The ways in which a finding may have been lost."""
        try:
            return list(_ask("losses", self._folder))
        except ToolError as error:
            return [f"The record of this run is lost: {error}"]


def read_baseline(path: str) -> Baseline:
    """Raises ToolError."""
    return Baseline(path, Counter({BaselineKey(*key): n for key, n in _ask("baseline", path)}))


def _ask(*question: str) -> Any:
    # Without `site` no .pth file runs, so the reader is not guarded. Its own standard library
    # comes before the folders of the tests.
    command = [sys.executable, "-S", "-P", "-c", _READER, *question]
    folders = json.dumps([os.path.dirname(torchguard.__path__[0]), *map(str, sys.path)]).encode()
    environment = {**os.environ, "PYTHONPATH": ""}
    try:
        done = subprocess.run(
            command, input=folders, env=environment, capture_output=True, check=False
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"cannot start {sys.executable} to read {question[1]}: {error}") from None
    try:
        reply = json.loads(done.stdout)
    except ValueError:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ToolError(f"reading {question[1]} failed: {cause or done.returncode}") from None
    if "error" in reply:
        raise ToolError(reply["error"])
    return reply["answer"]

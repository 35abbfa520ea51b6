"""What a run's folder says about the command that made it."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TypedDict

from torchguard.records import marks
from torchguard.records.json_lines import Damaged, numbered_lines, parse, validate
from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.compare.traces import latest_traced_run
from torchguard.repro.protocol import trace

_COMMAND_FILE = "command.json"


class _Stored(TypedDict):
    command: tuple[str, ...]


def store_command(run: str, command: Sequence[str]) -> None:
    """No process knows it whole: it may be a shell script's, or begin with `python -m`."""
    with suppress(OSError), open(os.path.join(run, _COMMAND_FILE), "w", encoding="ascii") as file:
        json.dump({"version": trace.VERSION, "command": command}, file)


def stored_run(folder: str) -> ComparedRun:
    """The latest traced run in `folder`. Raises ToolError."""
    run = latest_traced_run(folder)
    return ComparedRun(run, _command(run), _status(run))


def _status(run: str) -> int | None:
    with suppress(ValueError):
        return max(map(int, marks.subjects(run, "status")), key=abs)
    return None


def _command(run: str) -> tuple[str, ...]:
    with suppress(Damaged, OSError):
        lines = numbered_lines(os.path.join(run, _COMMAND_FILE))
        return validate(parse("".join(line for _, line in lines)), _Stored)["command"]
    return ()

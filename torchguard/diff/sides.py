"""What a run's folder says about the command that made it."""

import os
from contextlib import suppress

from torchguard.diff.result import Side
from torchguard.records import marks
from torchguard.records.events import Damaged, numbered_lines, parse, strings
from torchguard.records.runs import record_files
from torchguard.records.traces import latest_traced_run


def stored_side(folder: str) -> Side:
    """The latest traced run in `folder`. Raises ToolError."""
    run = latest_traced_run(folder)
    return Side(run, _command(run), _status(run))


def _status(run: str) -> int | None:
    with suppress(ValueError):
        return max(map(int, marks.subjects(run, "status")), key=abs)
    return None


def _command(run: str) -> tuple[str, ...]:
    """That of its first Python process."""
    with suppress(ValueError, Damaged, OSError):
        path, _ = min(record_files(run), key=lambda file: file[1])
        program, *rest = strings(parse(next(numbered_lines(path), (0, ""))[1]), "argv")
        if program.endswith(".py"):
            return ("python", program, *rest)
        # What followed `python -c` or `python -m` is not recorded.
        if program and not program.startswith("-"):
            return (os.path.basename(program), *rest)
    return ()

"""Finds the latest run in a folder, and the record files of a run."""

import math
import os
from collections.abc import Iterator

from torchguard.model import record
from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path
from torchguard.records.json_lines import Damaged, event_time, first_line
from torchguard.records.process_record import RECORD_EVENTS


def latest_run(folder: str) -> str:
    """The run that started last: `folder` itself, or one of its subfolders. Raises ToolError."""
    folder = os.path.abspath(folder)
    if os.path.isfile(folder):
        raise ToolError(f"{display_path(folder)} is a file; give the folder that holds it")
    latest, latest_start = None, -math.inf
    if os.path.isdir(folder):
        # Names say nothing about order. Change times only guess it, so that most runs are
        # ruled out by their first file.
        for run in sorted([folder, *_subfolders(folder)], key=changed, reverse=True):
            start = _start_after(run, latest_start)
            if start is not None:
                latest, latest_start = run, start
    if latest is None:
        raise ToolError(
            f"no run is recorded in {display_path(folder)}, so nothing is known;"
            ' "torchguard run" and "import torchguard.enforce" record in the folder where the'
            " program starts, so go there, or name its .torchguard"
        )
    return latest


def record_files(run: str) -> Iterator[tuple[str, float]]:
    """Each record file of `run`, with the time at which its process started."""
    for entry in entries(run):
        is_candidate = entry.name.endswith(record.SUFFIX) and entry.is_file()
        if is_candidate and (start := _started(entry.path)) is not None:
            yield entry.path, start


def _start_after(run: str, bound: float) -> float | None:
    """When the first process of `run` started, if it has one and that is later than `bound`."""
    starts = []
    for _, start in record_files(run):
        if start <= bound:
            return None
        starts.append(start)
    return min(starts, default=None)


def _started(path: str) -> float | None:
    """None for some other program's file: records may share a folder with a job's logs."""
    try:
        first = first_line(path)
        if not isinstance(first, dict) or first.get("event") not in RECORD_EVENTS:
            return None
        return event_time(first)
    except (Damaged, OSError):
        # A damaged run must not be passed over for an older, clean one.
        return changed(path)


def _subfolders(folder: str) -> list[str]:
    return [entry.path for entry in entries(folder) if entry.is_dir()]


def entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ToolError(f"cannot read {display_path(folder)}: {error.strerror}") from None


def changed(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0

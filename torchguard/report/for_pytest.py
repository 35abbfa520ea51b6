"""Reads records and baselines for the pytest plugin, in a process of its own.

The readers import msgspec, which must stay out of the process in which the user's tests run.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict

from torchguard.model.errors import ToolError
from torchguard.records.baseline import load_baseline
from torchguard.records.process_record import Process
from torchguard.records.runs import record_files
from torchguard.report.counts import counted
from torchguard.report.merging import read_runs


def _findings(folder: str, pid: str) -> object:
    # Named HOST-PID-RANDOM. Of those with one id, the last to start is meant.
    files = [file for file in record_files(folder) if file[0].split("-")[-2:-1] == [pid]]
    if not files:
        return None
    process = Process(max(files, key=lambda file: file[1])[0])
    return [asdict(s.finding) for s in process.sightings if not s.lapsed], process.torch is not None


def _losses(folder: str) -> object:
    run = read_runs([folder]).run
    assert run
    damage = f"The record has {counted(run.damaged_count, 'damaged line')}"
    return [*run.losses, damage] if run.damaged_count else run.losses


def _baseline(path: str) -> object:
    return list(load_baseline(path).entries.items())


def main() -> None:
    questions: dict[str, Callable[..., object]] = {
        "findings": _findings,
        "losses": _losses,
        "baseline": _baseline,
    }
    question, *arguments = sys.argv[1:]
    try:
        print(json.dumps({"answer": questions[question](*arguments)}))
    except ToolError as error:
        print(json.dumps({"error": str(error)}))

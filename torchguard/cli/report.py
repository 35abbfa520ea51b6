"""``torchguard report``."""

import argparse
import os
from pathlib import PurePath

from torchguard.cli.baselines import add_baseline_arguments, against_baselines, chosen_baselines
from torchguard.cli.formats import add_output_arguments, publish
from torchguard.model.record import FOLDER_VARIABLE, records_folder
from torchguard.records.runs import latest_run
from torchguard.report.baseline import Coverage
from torchguard.report.merging import read_runs
from torchguard.report.result import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        metavar="DIR",
        nargs="*",
        help="a folder of runs, or one run's folder; several are merged"
        f" (default: ${FOLDER_VARIABLE}, or .torchguard)",
    )
    add_baseline_arguments(parser, greedy=True)
    add_output_arguments(parser)


def run(options: argparse.Namespace) -> int:
    # In "--baseline FILE DIR", argparse gives the folder to the flag.
    trailing = [path for path in options.baseline[1:] if os.path.isdir(path)]
    options.baseline = [path for path in options.baseline if path not in trailing]
    baselines = chosen_baselines(options)
    folders = [*options.folders, *trailing] or [records_folder()]
    report = read_runs([latest_run(folder) for folder in folders])
    if baselines and report.run:
        report = against_baselines(report, baselines, _coverage(report.run), options)
    return publish(report, options)


def _coverage(merged: Run) -> Coverage:
    is_whole = merged.guarded and not (merged.unfinished or merged.damaged_count)
    runs = [read_runs([f]).run for f in merged.folders] if merged.folders[1:] else [merged]
    programs = sorted({_program(run) for run in runs})
    return Coverage(lambda path, rule: is_whole, ", ".join(programs))


def _program(run: Run | None) -> str:
    """A name that is the same on any machine, and for ``pytest`` as for ``python -m pytest``."""
    script = PurePath(run.launch.argv[0] if run and run.launch and run.launch.argv else "")
    return (script.parent.name if script.name == "__main__.py" else script.name) or "python"

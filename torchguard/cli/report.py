"""The ``torchguard report`` command: shows the findings that a guarded run recorded."""

import argparse
import os
from dataclasses import replace

from torchguard.cli.baselines import (
    add_baseline_arguments,
    baselines_for_program,
    run_against_baselines,
)
from torchguard.cli.formats import add_output_arguments, publish
from torchguard.model.record import FOLDER_VARIABLE, records_folder
from torchguard.records import marks
from torchguard.records.runs import latest_run
from torchguard.report.merging import read_runs
from torchguard.report.result import Report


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
    folders = [*options.folders, *trailing] or [records_folder()]
    report = read_runs([latest_run(folder) for folder in folders])
    report = _with_later_programs(report, folders)
    launch = report.run.launch if report.run else None
    baselines = baselines_for_program(options, launch.argv[:1] if launch else ())
    return publish(run_against_baselines(report, baselines, options), options)


def _with_later_programs(report: Report, folders: list[str]) -> Report:
    """Say so if the program that ran last is not the one that is shown."""
    causes = {cause for folder in folders for cause in marks.subjects(folder, "unrecorded")}
    if not (run := report.run):
        return report
    if marks.NO_ROOM in causes:
        lost = "A process could record nothing, so this may be an earlier run"
        run = replace(run, losses=(*run.losses, lost))
    return replace(report, run=replace(run, is_outdated=marks.UNGUARDED in causes))

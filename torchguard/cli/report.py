"""``torchguard report``."""

import argparse

from torchguard.cli.publishing import add_output_arguments, publish
from torchguard.model.record import FOLDER_VARIABLE, records_folder
from torchguard.report.merging import read_runs
from torchguard.report.runs import latest_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        metavar="DIR",
        nargs="*",
        help="a folder of runs, or one run's folder; several are merged"
        f" (default: ${FOLDER_VARIABLE}, or .torchguard)",
    )
    add_output_arguments(parser)


def run(options: argparse.Namespace) -> int:
    runs = [latest_run(folder) for folder in options.folders or [records_folder()]]
    return publish(read_runs(runs), options)

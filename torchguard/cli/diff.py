"""The ``torchguard diff`` command: compares two recorded runs, and says where they first differ."""

import argparse
from functools import partial

from torchguard.cli.formats import add_output_arguments, deliver
from torchguard.cli.output import ExitStatus, complain
from torchguard.repro.compare.result import Comparison
from torchguard.repro.compare.sides import stored_run
from torchguard.repro.compare.verdict import compare
from torchguard.repro.output import FORMATS, render

_STATUSES = {
    "same": ExitStatus.CLEAN,
    "different": ExitStatus.FINDINGS,
    "unknown": ExitStatus.FAILED,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 same, 1 different, 2 unknown."
    parser.add_argument(
        "a", metavar="A", help="a traced run's folder, or a folder of runs for its latest"
    )
    parser.add_argument("b", metavar="B", help="the other run, likewise")
    add_comparison_arguments(parser)


def run(options: argparse.Namespace) -> int:
    return publish_comparison(compare(stored_run(options.a), stored_run(options.b)), options)


def add_comparison_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_arguments(parser, FORMATS)


def publish_comparison(comparison: Comparison, options: argparse.Namespace) -> ExitStatus:
    reaches_a_person = deliver(partial(render, comparison), options)
    if comparison.reason and not reaches_a_person:
        complain(f"unknown: {comparison.reason}")
    return _STATUSES[comparison.verdict]

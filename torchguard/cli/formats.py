"""``--format`` and ``--output``, for every command that ends in a report."""

import argparse

from torchguard.cli.output import ExitStatus, complain, save, show, wants_colour
from torchguard.model.errors import unknown
from torchguard.report.formats import FORMATS, render
from torchguard.report.result import Report


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", type=_known_format, choices=FORMATS, default="text", help="default: text"
    )
    parser.add_argument("--output", metavar="FILE", help="write to FILE, not to standard output")


def publish(report: Report, options: argparse.Namespace) -> ExitStatus:
    to_file = options.output not in (None, "-")
    text = render(report, options.format, colour=not to_file and wants_colour())
    if to_file:
        save(text, options.output)
    else:
        show(text)
    # What the report could not cover must reach a person, even when a program reads the rest.
    if to_file or options.format != "text":
        for caveat in report.caveats():
            complain(f"warning: {caveat}")
    if report.problems:
        return ExitStatus.FAILED
    if report.findings:
        return ExitStatus.FINDINGS
    # A run that may have lost a finding must not pass a CI job.
    return ExitStatus.FAILED if report.may_lack_findings else ExitStatus.CLEAN


def _known_format(name: str) -> str:
    if name not in FORMATS:
        raise argparse.ArgumentTypeError(unknown("format", name, FORMATS))
    return name

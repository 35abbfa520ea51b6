"""Handles ``--format`` and ``--output``: writes a report, and chooses the exit status."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

from torchguard.cli.output import ExitStatus, complain, save, show, wants_colour
from torchguard.model.errors import unknown
from torchguard.report.formats import FORMATS, render
from torchguard.report.result import Report


def add_output_arguments(parser: argparse.ArgumentParser, formats: Sequence[str] = FORMATS) -> None:
    known = partial(_known_format, formats)
    parser.add_argument(
        "--format", type=known, choices=formats, default="text", help="default: text"
    )
    parser.add_argument("--output", metavar="FILE", help="write to FILE, not to standard output")


def deliver(render_as: Callable[..., str], options: argparse.Namespace) -> bool:
    """Write a result where the options say. Whether it was shown as text, for a person."""
    to_file = options.output not in (None, "-")
    text = render_as(options.format, colour=not to_file and wants_colour())
    if to_file:
        save(text, options.output)
    else:
        show(text)
    return not to_file and options.format == "text"


def publish(report: Report, options: argparse.Namespace) -> ExitStatus:
    # What the report could not cover must reach a person, even when a program reads the rest.
    if not deliver(partial(render, report), options):
        for caveat in report.caveats():
            complain(f"warning: {caveat}")
    if report.problems:
        return ExitStatus.FAILED
    if report.findings:
        return ExitStatus.FINDINGS
    # A run that may have lost a finding must not pass a CI job.
    return ExitStatus.FAILED if report.may_lack_findings else ExitStatus.CLEAN


def _known_format(formats: Sequence[str], name: str) -> str:
    if name not in formats:
        raise argparse.ArgumentTypeError(unknown("format", name, formats))
    return name

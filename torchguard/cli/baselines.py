"""``--baseline`` and ``--update-baseline``, for every command that has findings."""

import argparse
from dataclasses import replace

from torchguard.cli.output import complain, save
from torchguard.model.errors import ToolError
from torchguard.report.baseline import Baseline, Coverage, load_baseline
from torchguard.report.printable import counted
from torchguard.report.result import Report


def add_baseline_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--baseline", metavar="FILE", help="report only what FILE does not list")
    parser.add_argument(
        "--update-baseline", action="store_true", help="write the present findings to that file"
    )


def chosen_baseline(options: argparse.Namespace) -> Baseline | None:
    if options.baseline is not None:
        return load_baseline(options.baseline, may_be_missing=options.update_baseline)
    if options.update_baseline:
        raise ToolError("--update-baseline needs --baseline FILE")
    return None


def against_baseline(
    report: Report, baseline: Baseline | None, covers: Coverage, options: argparse.Namespace
) -> Report:
    """`report` less the findings that the baseline lists, after updating that if asked."""
    if baseline is None:
        return report
    if options.update_baseline:
        baseline = baseline.updated(report.findings, covers)
        save(baseline.to_text(), baseline.path)
        complain(f"{baseline.path} now lists {counted(baseline.entries.total(), 'finding')}")
    new, comparison = baseline.compare(report.findings, covers)
    return replace(report, findings=new, baseline=comparison)

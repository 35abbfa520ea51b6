"""``--baseline`` and ``--update-baseline``, for every command that has findings."""

import argparse
import os
from dataclasses import replace

from torchguard.cli.output import complain, save
from torchguard.model.errors import ToolError
from torchguard.report.baseline import Baseline, Coverage, compare, load_baseline
from torchguard.report.counts import counted
from torchguard.report.result import Report


def add_baseline_arguments(parser: argparse.ArgumentParser, *, greedy: bool = False) -> None:
    """`greedy`: one flag takes several files, which suits no command that checks files."""
    parser.add_argument(
        "--baseline",
        metavar="FILE",
        nargs="+" if greedy else 1,
        action="extend",
        default=[],
        help="report only what no FILE lists; may be repeated",
    )
    parser.add_argument(
        "--update-baseline", action="store_true", help="write the present findings to that file"
    )


def chosen_baselines(options: argparse.Namespace) -> list[Baseline]:
    paths = {os.path.realpath(path): path for path in options.baseline}.values()
    if options.update_baseline and len(paths) != 1:
        raise ToolError("--update-baseline needs exactly one --baseline FILE")
    return [load_baseline(path, may_be_missing=options.update_baseline) for path in paths]


def against_baselines(
    report: Report, baselines: list[Baseline], coverage: Coverage, options: argparse.Namespace
) -> Report:
    """`report` less the findings that a baseline lists, after updating that if asked."""
    if not baselines:
        return report
    if options.update_baseline:
        baseline = baselines[0].updated(report.findings, coverage)
        save(baseline.to_text(), baseline.path)
        complain(f"{baseline.path} now lists {counted(baseline.entries.total(), 'finding')}")
        baselines = [baseline]
    new, comparison = compare(baselines, report.findings, coverage)
    return replace(report, findings=new, baseline=comparison)

"""``--baseline`` and ``--update-baseline``, for every command that has findings."""

import argparse
import os
from dataclasses import replace
from pathlib import PurePath

from torchguard.cli.output import complain, save
from torchguard.model.errors import ToolError
from torchguard.report.baseline import Baseline, Coverage, compare, load_baseline
from torchguard.report.counts import counted
from torchguard.report.merging import read_runs
from torchguard.report.result import Report, Run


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


def run_against_baselines(
    report: Report, baselines: list[Baseline], options: argparse.Namespace
) -> Report:
    if not (baselines and report.run):
        return report
    if options.update_baseline and report.may_lack_findings:
        complain("warning: this run may have lost findings, so the baseline may lack them too")
    return against_baselines(report, baselines, _coverage(report.run), options)


def _coverage(merged: Run) -> Coverage:
    is_whole = merged.guarded and not (
        merged.unfinished or merged.may_lack_findings or merged.crashes
    )
    runs = [read_runs([f]).run for f in merged.folders] if merged.folders[1:] else [merged]
    programs = sorted({_program(run) for run in runs})
    return Coverage(lambda path, rule: is_whole, ", ".join(programs))


def _program(run: Run | None) -> str:
    """A name that is the same on any machine, and for ``pytest`` as for ``python -m pytest``."""
    script = PurePath(run.launch.argv[0] if run and run.launch and run.launch.argv else "")
    return (script.parent.name if script.name == "__main__.py" else script.name) or "python"

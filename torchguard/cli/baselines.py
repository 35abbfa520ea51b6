"""Loads, applies and updates baseline files: ``--baseline`` and ``--update-baseline``."""

import argparse
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath

from torchguard.analysis.cache_inputs import configs_by_folder
from torchguard.cli.output import complain, save
from torchguard.model.config import Config
from torchguard.model.config_file import find_config
from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path
from torchguard.records.baseline import Baseline, Coverage, load_baseline
from torchguard.records.identity import portable
from torchguard.report.baseline import compare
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
        help="report only what no FILE lists; may be repeated (default: the baseline setting)",
    )
    parser.add_argument(
        "--update-baseline", action="store_true", help="write the present findings to that file"
    )


def baselines_for_files(options: argparse.Namespace, files: Iterable[str]) -> list[Baseline]:
    """Those of ``--baseline``, or else the one that each file's settings name."""
    if options.baseline:
        return _given(options)
    configs = configs_by_folder()

    def named_for(file: str) -> str | None:
        return configs(os.path.dirname(file)).baseline

    def limited(baseline: Baseline) -> Baseline:
        return replace(baseline, applies_to=lambda file: named_for(file) == baseline.path)

    named = set(map(named_for, files)) or {find_config().baseline}
    return list(map(limited, _load(sorted(filter(None, named)), options)))


def baselines_for_program(options: argparse.Namespace, command: Iterable[str]) -> list[Baseline]:
    """Those of ``--baseline``, or else the one that the program's settings name."""
    if options.baseline:
        return _given(options)
    named = program_config(command).baseline
    return _load([named] if named else [], options)


def program_config(command: Iterable[str]) -> Config:
    """The settings beside the user's script, or else those of the working directory."""
    scripts = (word for word in command if word.endswith(".py") and portable(word) == word)
    return find_config(os.path.dirname(next(scripts, "")))


def _given(options: argparse.Namespace) -> list[Baseline]:
    paths = {os.path.realpath(path): path for path in options.baseline}.values()
    if options.update_baseline and len(paths) != 1:
        raise ToolError("--update-baseline needs exactly one --baseline FILE")
    return _load([*paths], options)


def _load(paths: list[str], options: argparse.Namespace) -> list[Baseline]:
    if options.update_baseline and not paths:
        raise ToolError("--update-baseline needs --baseline FILE, or baseline in [tool.torchguard]")
    return [load_baseline(path, may_be_missing=options.update_baseline) for path in paths]


def against_baselines(
    report: Report, baselines: list[Baseline], coverage: Coverage, options: argparse.Namespace
) -> Report:
    """`report` less the findings that a baseline lists, after updating that if asked."""
    if not baselines:
        return report
    if options.update_baseline:
        baselines = [baseline.updated(report.findings, coverage) for baseline in baselines]
        for baseline in baselines:
            save(baseline.to_text(), baseline.path)
            total = counted(baseline.entries.total(), "finding")
            complain(f"{display_path(baseline.path)} now lists {total}")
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

"""The ``torchguard check`` command: checks source code without running it, and can fix it."""

import argparse
import os
from collections import Counter
from collections.abc import Sequence
from functools import cache

from torchguard.check.run import CheckResult, Request, check
from torchguard.cli.baselines import add_baseline_arguments, against_baselines, baselines_for_files
from torchguard.cli.formats import add_output_arguments, publish
from torchguard.cli.output import complain, save_bytes, show_bytes
from torchguard.cli.progress import progress_bar
from torchguard.model.config_file import find_config
from torchguard.model.errors import ConfigError
from torchguard.model.findings import display_path
from torchguard.model.rules.registry import known_rules
from torchguard.records.baseline import Baseline, Coverage
from torchguard.report.baseline import compare
from torchguard.report.counts import counted
from torchguard.report.result import Report

_MOST_PASSES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", metavar="PATH", nargs="*", help="files, notebooks and folders (default: .)")
    add(
        "--strict",
        action="store_true",
        help="strict rules too; report direct flag changes in scripts",
    )
    for flag, meaning in (("--select", "run only these rules"), ("--ignore", "skip these rules")):
        add(flag, metavar="RULE,...", type=_rule_list, action="extend", help=meaning)
    add("--no-cache", action="store_true", help="neither read nor write the cache")
    add("--fix", action="store_true", help="make the repairs that are safe; offer the rest")
    add("--diff", action="store_true", help="print those repairs as a patch; change no file")
    add_baseline_arguments(parser)
    add_output_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if options.diff and options.update_baseline:
        raise ConfigError("--diff changes no file, so run --update-baseline without it")
    request = Request(
        paths=tuple(options.paths or ["."]),
        strict=options.strict,
        select=None if options.select is None else frozenset(options.select),
        ignore=frozenset(options.ignore or ()),
        use_cache=not options.no_cache,
    )
    result = _check(request)
    baselines = baselines_for_files(options, result.checked)
    for warning in result.warnings:
        complain(f"warning: {warning}")
    if options.fix or options.diff:
        result = _apply_fixes(request, result, baselines, options)
    report = Report(
        result.findings,
        problems=result.problems,
        files=len(result.checked),
        checked=result.checked,
        rules=_rules_in_use(request, result),
    )
    report = against_baselines(report, baselines, _coverage(request, result), options)
    if options.diff and options.output is None:
        options = argparse.Namespace(**vars(options) | {"output": os.devnull})
        if report.findings:
            complain(f"{counted(len(report.findings), 'finding')}; run without --diff to list them")
    return publish(report, options)


def _check(request: Request) -> CheckResult:
    with progress_bar("Checking") as progress:
        return check(request, progress)


def _apply_fixes(
    request: Request,
    result: CheckResult,
    baselines: Sequence[Baseline],
    options: argparse.Namespace,
) -> CheckResult:
    """What is found once the repairs are made."""
    from torchguard.check.fixes.files import rewrites

    # A repair can uncover a finding: the write that undid a bare one is now bare itself.
    for _ in range(_MOST_PASSES):
        findings = result.findings
        if baselines and not options.update_baseline:
            findings, _fixed = compare(baselines, findings, _coverage(request, result))
        changed, offers = rewrites(findings, result.checked)
        for rewrite in changed:
            if options.diff:
                show_bytes(rewrite.diff())
            else:
                save_bytes(rewrite.after, rewrite.path)
                complain(f"fixed {display_path(rewrite.path)}")
        if options.diff or not changed:
            break
        result = _check(request)
    for offer in offers:
        complain(str(offer))
    return result


def _rules_in_use(request: Request, result: CheckResult) -> dict[str, int]:
    config_in = cache(lambda folder: request.adjust(find_config(folder)))
    by_file = (config_in(os.path.dirname(path)).static_rules_for(path) for path in result.checked)
    return dict(sorted(Counter(rule for rules in by_file for rule in rules).items()))


def _coverage(request: Request, result: CheckResult) -> Coverage:
    checked = cache(lambda: set(map(os.path.realpath, result.checked)))
    config_in = cache(lambda folder: request.adjust(find_config(folder)))

    def covers(path: str, rule: str) -> bool:
        is_checked = os.path.realpath(path) in checked()
        return is_checked and rule in config_in(os.path.dirname(path)).static_rules_for(path)

    return Coverage(covers)


def _rule_list(text: str) -> list[str]:
    try:
        rules = known_rules(text.replace(",", " ").split())
    except ConfigError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not rules:
        raise argparse.ArgumentTypeError("name at least one rule")
    return sorted(rules)

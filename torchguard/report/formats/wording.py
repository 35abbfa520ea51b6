"""Formats headlines, settings, seeds and times for the text and HTML reports."""

import shlex
import textwrap
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torchguard.model.findings import Finding
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Value
from torchguard.model.record import GROUNDS
from torchguard.records.process_record import Launch
from torchguard.records.timeline import EndState, HeldValue
from torchguard.report.counts import counted
from torchguard.report.result import Report, Run

NAMED_SEEDS = 3
COMMAND_WIDTH = 100
_SEEDINGS = {"all": "seed", "cuda": "seed, GPUs only", "cuda:current": "seed, one GPU"}


class Headline(NamedTuple):
    text: str
    tone: Literal["found", "unsure", "clean"]


def headline(report: Report) -> Headline:
    run, new = report.run, "new " if report.baseline else ""
    if report.findings:
        return Headline(counted(len(report.findings), f"{new}finding"), "found")
    if report.checked_nothing:
        return Headline("Nothing was checked", "unsure")
    if run and run.damaged_count:
        return Headline("No findings in the lines that could be read", "unsure")
    if report.may_lack_findings:
        return Headline(f"No {new}findings were recorded, but some may have been lost", "unsure")
    if run and run.crashes:
        return Headline(f"No {new}findings before the program failed", "unsure")
    return Headline(f"No {new}findings", "unsure" if report.problems else "clean")


def label(finding: Finding) -> str:
    if not (seen := finding.occurrence):
        return "error"
    if not seen.blocked:
        return "warning"
    # It is torch that refuses a write to a frozen flag, in every mode.
    return "raised" if finding.rule == "frozen-flag" else "blocked"


def outcomes(findings: Sequence[Finding]) -> str:
    """What became of the writes that a run's findings are about."""
    labels = list(map(label, findings))
    raised = f"{labels.count('raised'):,} raised by torch, " if "raised" in labels else ""
    warnings = counted(labels.count("warning"), "warning")
    return f"{raised}{labels.count('blocked'):,} blocked, {warnings}"


def processes(run: Run) -> str:
    if not run.has_workers:
        return counted(run.processes, "process")
    # Only some workers leave a record, and none of them a state.
    count = sum(state.processes for state in run.states) or run.processes
    return f"{counted(count, 'process')} and {'its' if count == 1 else 'their'} DataLoader workers"


def command(launch: Launch) -> str:
    return textwrap.shorten(shlex.join(launch.argv), COMMAND_WIDTH, placeholder=" ...")


def seeding(devices: str) -> str:
    return _SEEDINGS.get(devices, f"seed {devices}")


def latest(seed: HeldValue, state: EndState) -> str:
    """Marks it among several. A state that was pieced together does not tell their order."""
    is_latest = state.is_exact and len(state.seeds) > 1 and seed is state.seeds[-1]
    return " (the latest)" if is_latest else ""


def ground(right: str) -> str:
    return GROUNDS.get(right, right)


def environment_lines(state: EndState) -> list[str]:
    """A line each for the threads, the environment and the kernels, where the record has them."""
    threads = ", ".join(f"{count} {kind.replace('_', '-')}" for kind, count in state.threads)
    variables = " ".join(f"{name}={shlex.quote(text)}" for name, text in state.environment)
    kernels = " ".join(f"{name}={shlex.quote(text)}" for name, text in state.kernels)
    lines = {"threads": threads, "environment": variables, "kernels": kernels}
    return [f"{subject}: {text}" for subject, text in lines.items() if text]


def shared_settings(state: EndState) -> list[str]:
    """One write may change several rows, which must not look like several mistakes."""
    listed = [SWITCHES[held.subject] for held in state.switches if held.subject in SWITCHES]
    groups = {tuple(other.name for other in listed if each.overlaps(other)) for each in listed}
    widest = (group for group in sorted(groups) if not any({*group} < {*g} for g in groups))
    return [f"These flags share one setting: {', '.join(names)}." for names in widest if names[1:]]


def value(held: Value, name: str) -> str:
    if held is None:
        return "unreadable"
    return SWITCHES[name].as_code(held) if name in SWITCHES else str(held)


def seeds(by_rank: Sequence[tuple[int | None, Value]]) -> str:
    """The seeds that one line set in several processes."""
    distinct = ["many seeds" if s is None else str(s) for s in dict.fromkeys(s for _, s in by_rank)]
    if len(distinct) <= NAMED_SEEDS:
        return ", ".join(distinct)
    offsets = {s - r if isinstance(s, int) and r is not None else None for r, s in by_rank}
    if len(offsets) == 1 and None not in offsets:
        return f"{offsets.pop()} + rank"
    return f"{', '.join(distinct[:NAMED_SEEDS])} and {len(distinct) - NAMED_SEEDS:,} more"


def elapsed(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.2f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def clock(seconds: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
    except (OverflowError, OSError, ValueError):
        return "at an unknown time"

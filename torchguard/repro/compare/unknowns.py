"""Reasons for the verdict `unknown` although no step differs, and notes for the result."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from torchguard.records import marks
from torchguard.records.grouping import grouped
from torchguard.report.counts import counted, ranges
from torchguard.repro.compare.pairing import arguments, turns
from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.compare.steps import ProcessPair
from torchguard.repro.compare.traces import ProcessTrace
from torchguard.repro.compare.wording import RESULTS

NAMED_RANKS = 1024
NO_STEP_ADVICE = "GradScaler skips each step whose gradients are not finite."
_MADE_AT_WILL = ("evaluation", "outputs", "samples", "metrics")
"""One command makes them alike each time. It may save by the clock."""
_NO_ROOM = 2**16


class WhyUnknown(NamedTuple):
    reason: str
    advice: str = ""


def own_faults(run: str, side: ComparedRun, files: list[ProcessTrace]) -> Iterator[WhyUnknown]:
    """Where torchguard could not do its part. `run` is its name."""
    causes = [os.strerror(int(n)) for n in marks.subjects(side.folder, "untraced") if n.isdecimal()]
    if not causes and (not files or any(file.damage or not file.ending for file in files)):
        with suppress(OSError):  # Not even the mark may have fitted.
            causes = ["the disk is full"] * (shutil.disk_usage(side.folder).free < _NO_ROOM)
    for cause in causes:
        advice = "Make room, or set TORCHGUARD_DIR to a folder on another disk."
        yield WhyUnknown(f"the trace of run {run} could not be written: {cause}", advice)
    for file in files:
        if file.fault:
            yield WhyUnknown(
                f"in run {run}, torchguard failed to record {file.name}: {file.fault}",
                "Unless memory ran out, this is a bug in torchguard: please report it.",
            )


def run_unknowns(run: str, side: ComparedRun, files: list[ProcessTrace]) -> Iterator[WhyUnknown]:
    """The most telling first. `run` is its name."""
    yield from own_faults(run, side, files)
    for file in files:
        if file.ending == "crash":
            after = f" after step {file.count}" if file.count else ""
            how = f": {file.message}" if file.message else ""
            yield WhyUnknown(f"in run {run}, {file.name} crashed{after}{how}")
    if side.status:
        how = f"status {side.status}" if side.status > 0 else f"signal {-side.status}"
        yield WhyUnknown(f"run {run} ended with {how}")
    for file in files:
        if file.damage:
            yield WhyUnknown(
                f"a trace of run {run} is damaged: {file.damage}: {file.damage.message}"
            )
    if marks.subjects(side.folder, "unguarded"):
        yield WhyUnknown(f"in run {run}, torchguard could not start in every process")
    passes = max((file.never_stepped for file in files), default=0)
    if passes and not any(file.unit == "optimizer" for file in files):
        yield WhyUnknown(f"in run {run}, {without_step(passes)}", NO_STEP_ADVICE)
    stepping = [file for file in files if file.count]
    if not stepping:
        calls = (
            "modules were called only in other threads"
            if any("threads" in file.unseen for file in files)
            else "no module returned values"
        )
        yield WhyUnknown(f"run {run} has no step: no optimizer stepped, and {calls}")
    was_stopped = any(file.ending == "limit" for file in files)
    for file in stepping:
        # A launcher that has called a module is ended along with the training that it waits for.
        is_launcher = was_stopped and file.unit != "optimizer" and file.rank is None
        is_complete = file.ending in ("limit", "exit", "crash") or file.count == file.limit
        if not (is_complete or is_launcher or file.damage):
            yield WhyUnknown(
                f"in run {run}, the trace of {file.name} breaks off after step {file.count}:"
                " the process was killed, or is still running"
            )
    for job in grouped(stepping, turns(stepping).get):
        world, present = max(file.world or 0 for file in job), {file.rank for file in job}
        absent = (rank for rank in range(world) if rank not in present)
        if present != {None} and (missing := list(islice(absent, NAMED_RANKS))):
            yield WhyUnknown(
                f"run {run} has {counted(world, 'rank')}, but no step of rank {ranges(missing)}",
                "If it ran on several machines, copy the traces of all into one folder.",
            )


def without_step(passes: int) -> str:
    return f"no optimizer stepped after {passes:,} or more backward passes"


def pair_unknowns(pair: ProcessPair, is_one_command: bool) -> Iterator[WhyUnknown]:
    if pair.a.version != pair.b.version:
        yield WhyUnknown(
            f"the traces are in formats {pair.a.version} and {pair.b.version}, whose fingerprints"
            " cannot be compared",
            "Record both runs with one release of torchguard.",
        )
    elif pair.resumed and not pair.common:
        resumed, other, full = ("B", "A", pair.a) if pair.resumed == "b" else ("A", "B", pair.b)
        if pair.is_joined:
            reason = f"run {resumed} resumes after step {full.count}, where run {other} ends"
        else:
            reason = (
                f"run {resumed} begins from loaded weights that run {other} does not have in its"
                f" {counted(full.count, 'step')}"
            )
        yield WhyUnknown(
            reason, f"Raise --steps until run {other} passes the step that the checkpoint is from."
        )
    elif pair.incomplete:
        number, what = pair.incomplete
        yield WhyUnknown(f"step {number} of {pair.a.name} lacks a fingerprint of its {what}")
    elif _ends_early(pair) and is_one_command and arguments(pair.a) == arguments(pair.b):
        a, b = pair.a.count + pair.skipped_b, pair.b.count + pair.skipped_a
        yield WhyUnknown(
            f"the command is the same, but {pair.a.name} did {counted(a, 'step')} in run A and"
            f" {b:,} in run B",
            "Look for a limit on time, or for other data.",
        )
    elif is_one_command and arguments(pair.a) == arguments(pair.b) and not pair.resumed:
        for name, number in pair.unmatched.items():
            if name in _MADE_AT_WILL:
                yield WhyUnknown(
                    f"the command is the same, but at step {number} the runs do not make the same"
                    f" kind of {RESULTS[name]}",
                    "Look for something that is done by the clock, or by chance.",
                )
    if (step := pair.unseen_draws) and not pair.first_difference:
        place = step.place_of("left_at")
        yield WhyUnknown(
            f"the model's outputs leave torch{f' at {place}' if place else ''}, and the runs then"
            " draw other numbers from numpy or random: what is sampled there cannot be compared",
            "Seed that generator.",
        )


def pair_notes(pair: ProcessPair) -> Iterator[str]:
    if pair.resumed and pair.common:
        resumed, other = ("B", "A") if pair.resumed == "b" else ("A", "B")
        skipped = pair.skipped_a + pair.skipped_b
        yield f"Run {resumed} resumes after step {skipped} of run {other}; comparing from there."
    if pair.common and not pair.first_difference and (run := _ends_early(pair)):
        yield f"Run {run} ends sooner, so only the steps that both have are compared."
    if pair.first_nan:
        number, name = pair.first_nan
        yield (
            f"Both runs hold NaN or infinity at step {number}, in their {RESULTS[name]}, which"
            " hides differences."
        )


def _ends_early(pair: ProcessPair) -> str:
    """The run that ended of itself while the other went on, if one did."""
    a, b = pair.lengths
    run, file = ("A", pair.a) if a < b else ("B", pair.b)
    return run if a != b and file.ending != "limit" and file.count != file.limit else ""

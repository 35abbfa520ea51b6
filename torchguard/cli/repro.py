"""``torchguard repro``."""

import argparse
import os
import shlex
from dataclasses import replace

from torchguard.cli.baselines import program_config
from torchguard.cli.diff import add_comparison_arguments, publish_comparison
from torchguard.cli.launching import given_command, step_number
from torchguard.cli.output import complain
from torchguard.cli.reruns import Rerun, Reruns
from torchguard.cli.signals import check_startable, end_like
from torchguard.cli.stopping import Interrupted
from torchguard.diff import result
from torchguard.diff.compare import compare, with_cause
from torchguard.diff.doubts import run_doubts
from torchguard.diff.result import Comparison, Side
from torchguard.model.errors import ToolError, unknown
from torchguard.model.findings import display_path
from torchguard.model.reads import FileRead
from torchguard.model.trace import Plan
from torchguard.records.runs import changed
from torchguard.report.counts import counted

VARIATIONS = ("hash-seed", "listing", "threads")
_NAMED_FILES = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        '%(prog)s [-h] [--steps N] [--against "COMMAND"] [--vary WHAT,...]'
        " [--format FORMAT] [--output FILE] -- COMMAND ..."
    )
    parser.epilog = "Exit status: 0 same, 1 different, 2 unknown."
    parser.add_argument(
        "--steps", metavar="N", type=step_number, default=20, help="stop after N (default: 20)"
    )
    parser.add_argument(
        "--against", metavar='"COMMAND"', type=_words, help="another command for the second run"
    )
    parser.add_argument(
        "--vary",
        metavar="WHAT,...",
        type=_variations,
        action="extend",
        default=[],
        help=f"change in the second run what another machine would: {', '.join(VARIATIONS)}",
    )
    add_comparison_arguments(parser)
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="what to run")


def _words(text: str) -> list[str]:
    try:
        words = shlex.split(text.replace("\\", "\\\\") if os.sep == "\\" else text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"cannot split {text!r}: {error}") from None
    if not words:
        raise argparse.ArgumentTypeError('name a command, as in "python train.py --resume"')
    name, is_assignment, _ = words[0].partition("=")
    return ["env", *words] if is_assignment and name.isidentifier() else words


def _variations(text: str) -> list[str]:
    words = [word.strip() for word in text.split(",")]
    for word in words:
        if word not in VARIATIONS:
            raise argparse.ArgumentTypeError(unknown("variation", word, VARIATIONS))
    return words


def run(options: argparse.Namespace) -> int:
    command = given_command(options, "repro")
    commands = command, options.against or command
    try:
        for each in commands:
            check_startable(each)
            program_config(each)
        reruns = Reruns(commands, tuple(sorted(set(options.vary))))
        complain(
            f"the command will run up to four times, for {counted(options.steps, 'step')} at most,"
            " and writes whatever it writes until then"
        )
        complain(f"the traces and the program's output go to {display_path(reruns.folder)}")
        comparison = _investigate(reruns, options.steps)
    except ToolError as error:
        a, b = (Side("", tuple(each)) for each in commands)
        comparison = result.unknown(str(error), a, b)
    except Interrupted as interruption:
        complain("interrupted; every process of the command has been stopped")
        return end_like(-interruption.number)
    return publish_comparison(comparison, options)


def _investigate(reruns: Reruns, steps: int) -> Comparison:
    first = reruns.next(Plan(steps))
    if first.has_failed:
        # The rank that crashes first brings the others down.
        by_end = sorted(first.traces, key=lambda file: changed(file.path))
        reason, advice = next(run_doubts("A", first.side, by_end))
        unrun = Side("", tuple(reruns.commands[1]))
        return result.unknown(reason, first.side, unrun, advice or first.advice)
    is_one_command = reruns.commands[0] == reruns.commands[1]
    joints = None if is_one_command else reruns.joints(first, steps)
    second = reruns.next(Plan(steps, joints=joints))
    if is_one_command and (files := second.resumed_from(first)):
        reason = f"run B seems to resume from {_named(files)}, which run A wrote"
        advice = (
            "Remove what run A wrote, or a real run would resume from it too. Then turn resuming"
            " off, or give each run an empty folder for its output, with --against."
        )
        return result.unknown(reason, first.side, second.side, advice)
    comparison = compare(first.side, second.side)
    if second.reads and is_one_command and comparison.verdict != "same":
        comparison = _noting(comparison, f"Run B read {_named(second.reads)}, which run A wrote.")
    if comparison.first is None:
        return comparison
    try:
        return _watch_closely(reruns, comparison, (first, second), steps)
    except ToolError as error:
        return _noting(comparison, f"The close watch failed: {error}.")


def _watch_closely(
    reruns: Reruns, comparison: Comparison, earlier: tuple[Rerun, Rerun], steps: int
) -> Comparison:
    assert comparison.first
    watched = []
    # What happens by chance may come later this time.
    further = min(3 * comparison.first.step_b, steps - comparison.first.step)
    for step, model in zip(
        (comparison.first.step_a, comparison.first.step_b), earlier, strict=True
    ):
        rerun = reruns.next(Plan(step + max(further, 0), step, unit=comparison.first.unit))
        name = f"run {reruns.count}"
        if rerun.has_failed:
            raise ToolError(f"{name} crashed or took no step; see {display_path(rerun.log)}")
        # Run B may be meant to read what run A wrote, and that may differ each time.
        meant = {file.path for file in model.reads}
        if files := [file for file in rerun.resumed_from(model) if file.path not in meant]:
            raise ToolError(f"{name} resumed from {_named(files)}, which an earlier run wrote")
        watched.append(rerun.side)
    again = compare(*watched)
    first, second = earlier
    if again.verdict == "same" and second.reads and first.side.command == second.side.command:
        return replace(comparison, advice=_first_run_advice(second), was_watched=True)
    return with_cause(comparison, again)


def _first_run_advice(second: Rerun) -> str:
    command = shlex.join(second.side.command)
    paths = shlex.join(dict.fromkeys(display_path(file.path) for file in second.reads))
    anew = shlex.join(["sh", "-c", f"rm -f {paths}; {command}"])
    return (
        f"Runs that find {_named(second.reads)} agree, so a first run does work that later ones"
        f" skip. If it may be deleted, this finds the line: torchguard repro --against"
        f" {shlex.quote(command)} -- {anew}"
    )


def _named(files: list[FileRead]) -> str:
    paths = list(dict.fromkeys(display_path(file.path) for file in files))
    more = len(paths[_NAMED_FILES:])
    return ", ".join(paths[:_NAMED_FILES]) + (f" and {counted(more, 'more file')}" if more else "")


def _noting(comparison: Comparison, note: str) -> Comparison:
    return replace(comparison, notes=(*comparison.notes, note))

"""The ``torchguard parity`` command: says whether a change is only rounding, and if not, where."""

import argparse
import os
from dataclasses import replace
from functools import partial

from torchguard.cli.baselines import program_config
from torchguard.cli.diff import add_comparison_arguments
from torchguard.cli.formats import deliver
from torchguard.cli.output import ExitStatus, complain, save
from torchguard.cli.progress import progress_bar
from torchguard.cli.trial_runs import add_trial_arguments, command_words, ended_by
from torchguard.cli.user_command import given_command, step_number
from torchguard.model.errors import ToolError
from torchguard.report.counts import counted
from torchguard.repro.output.parity import render
from torchguard.repro.parity.procedure import (
    ComparedProgram,
    compare_programs,
    concluded,
    make_reference,
)
from torchguard.repro.parity.reference import Reference
from torchguard.repro.parity.reference_file import check_replaceable, load_reference, reference_text
from torchguard.repro.parity.result import ParityResult
from torchguard.repro.run.limit import Interrupted
from torchguard.repro.run.runner import Runner
from torchguard.repro.run.starting import check_startable

STEPS = 4
"""Adam's first update hides a gradient's scale, and schedulers differ later."""
_STATUSES = {"changed": ExitStatus.FINDINGS, "unknown": ExitStatus.FAILED}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        '%(prog)s [-h] (--against "NEW COMMAND" | --save FILE | --reference FILE) [--steps N]'
        " [--keep PATH] [--timeout SECONDS] [--format FORMAT] [--output FILE] -- COMMAND ..."
    )
    modes = parser.add_mutually_exclusive_group(required=True)
    modes.add_argument(
        "--against", metavar='"NEW COMMAND"', type=command_words, help="compare it with COMMAND"
    )
    modes.add_argument(
        "--save", metavar="FILE", type=_file, help="write a reference for COMMAND, to commit"
    )
    modes.add_argument(
        "--reference", metavar="FILE", type=_file, help="compare COMMAND with a saved reference"
    )
    parser.add_argument(
        "--steps", metavar="N", type=step_number, help=f"stop after N (default: {STEPS})"
    )
    add_trial_arguments(parser)
    add_comparison_arguments(parser)
    parser.epilog = "Exit status: 0 equivalent or saved, 1 changed, 2 unknown."
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="what to run")


def run(options: argparse.Namespace) -> int:
    command, reference = given_command(options, "parity"), _checked_reference(options)
    steps = reference.steps if reference else options.steps or STEPS
    for each in filter(None, (command, options.against)):
        check_startable(each)
        program_config(each)
    which = "each" if options.against else "the"
    complain(f"{which} command will run several times, for {counted(steps, 'step')} at most")
    made: list[Reference] = []
    try:
        with Runner(options.keep, options.timeout, complain, progress_bar) as runner:
            if options.save:
                old = ComparedProgram(runner, "the program", command, steps)
                result = concluded(old, old, partial(_make, old, made))
            else:
                ours = reference or ComparedProgram(runner, "the old program", command, steps)
                new = ComparedProgram(runner, "the new program", options.against or command, steps)
                result = concluded(ours, new, partial(compare_programs, ours, new))
    except Interrupted as interruption:
        return ended_by(interruption)
    if made:  # Only now: the runs' changes to files have been undone.
        save(reference_text(made[0]), options.save)
    path = options.reference or (options.save if made else "")
    result = replace(result, notes=(*result.notes, *runner.notes), reference=path)
    if not deliver(partial(render, result), options) and result.reason:
        complain(f"unknown: {result.reason}")
    return _STATUSES.get(result.verdict, ExitStatus.CLEAN)


def _checked_reference(options: argparse.Namespace) -> Reference | None:
    """What is wrong with either file is said before anything runs."""
    if not (path := options.save or options.reference):
        return None
    if options.output and os.path.realpath(options.output) == os.path.realpath(path):
        raise ToolError(f"--output would replace the reference {path}; name another file")
    if options.save:
        check_replaceable(path)
        return None
    reference = load_reference(path)
    if options.steps not in (None, reference.steps):
        raise ToolError(f"{path} was saved with --steps {reference.steps}; leave --steps out")
    return reference


def _make(program: ComparedProgram, made: list[Reference]) -> ParityResult:
    made.append(reference := make_reference(program))
    run = reference.lifted
    steps = run.steps or sum(map(len, run.calls.values()))
    return ParityResult("saved", program.last, program.last, steps, run.steps > 0)


def _file(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("name a file")
    return text

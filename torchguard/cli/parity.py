"""The ``torchguard parity`` command: says whether a change is only rounding, and if not, where."""

import argparse
from dataclasses import replace
from functools import partial

from torchguard.cli.baselines import program_config
from torchguard.cli.diff import add_comparison_arguments
from torchguard.cli.formats import deliver
from torchguard.cli.output import ExitStatus, complain
from torchguard.cli.progress import progress_bar
from torchguard.cli.trial_runs import add_trial_arguments, command_words, ended_by
from torchguard.cli.user_command import given_command, step_number
from torchguard.report.counts import counted
from torchguard.repro.output.parity import render
from torchguard.repro.parity.procedure import ComparedProgram, compare_programs, concluded
from torchguard.repro.run.limit import Interrupted
from torchguard.repro.run.runner import Runner
from torchguard.repro.run.starting import check_startable

STEPS = 4
"""Adam's first update hides a gradient's scale, and schedulers differ later."""
_STATUSES = {"changed": ExitStatus.FINDINGS, "unknown": ExitStatus.FAILED}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        '%(prog)s [-h] --against "NEW COMMAND" [--steps N] [--keep PATH] [--timeout SECONDS]'
        " [--format FORMAT] [--output FILE] -- COMMAND ..."
    )
    modes = parser.add_mutually_exclusive_group(required=True)
    modes.add_argument(
        "--against", metavar='"NEW COMMAND"', type=command_words, help="compare it with COMMAND"
    )
    parser.add_argument(
        "--steps", metavar="N", type=step_number, help=f"stop after N (default: {STEPS})"
    )
    add_trial_arguments(parser)
    add_comparison_arguments(parser)
    parser.epilog = "Exit status: 0 equivalent or saved, 1 changed, 2 unknown."
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="what to run")


def run(options: argparse.Namespace) -> int:
    command, steps = given_command(options, "parity"), options.steps or STEPS
    for each in filter(None, (command, options.against)):
        check_startable(each)
        program_config(each)
    complain(f"each command will run several times, for {counted(steps, 'step')} at most")
    try:
        with Runner(options.keep, options.timeout, complain, progress_bar) as runner:
            old = ComparedProgram(runner, "the old program", command, steps)
            new = ComparedProgram(runner, "the new program", options.against, steps)
            result = concluded(old, new, partial(compare_programs, old, new))
    except Interrupted as interruption:
        return ended_by(interruption)
    result = replace(result, notes=(*result.notes, *runner.notes))
    if not deliver(partial(render, result), options) and result.reason:
        complain(f"unknown: {result.reason}")
    return _STATUSES.get(result.verdict, ExitStatus.CLEAN)

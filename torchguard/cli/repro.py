"""The ``torchguard repro`` command: runs a program twice to see if its results are the same."""

import argparse
from dataclasses import replace

from torchguard.cli.baselines import program_config
from torchguard.cli.diff import add_comparison_arguments, publish_comparison
from torchguard.cli.output import complain
from torchguard.cli.progress import progress_bar
from torchguard.cli.trial_runs import add_trial_arguments, command_words, ended_by
from torchguard.cli.user_command import given_command, step_number
from torchguard.model.errors import ToolError, unknown
from torchguard.report.counts import counted
from torchguard.repro.compare import result
from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.investigation import RunPair, investigate
from torchguard.repro.run.limit import Interrupted
from torchguard.repro.run.runner import Runner
from torchguard.repro.run.starting import check_startable

VARIATIONS = ("hash-seed", "listing", "threads")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        '%(prog)s [-h] [--steps N] [--against "COMMAND"] [--vary WHAT,...]'
        " [--keep PATH] [--timeout SECONDS] [--format FORMAT] [--output FILE] -- COMMAND ..."
    )
    parser.epilog = "Exit status: 0 same, 1 different, 2 unknown."
    parser.add_argument(
        "--steps", metavar="N", type=step_number, default=20, help="stop after N (default: 20)"
    )
    parser.add_argument(
        "--against",
        metavar='"COMMAND"',
        type=command_words,
        help="another command for the second run",
    )
    parser.add_argument(
        "--vary",
        metavar="WHAT,...",
        type=_variations,
        action="extend",
        default=[],
        help=f"change in the second run what another machine would: {', '.join(VARIATIONS)}",
    )
    add_trial_arguments(parser)
    add_comparison_arguments(parser)
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="what to run")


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
        complain(
            f"the command will run twice, and more often if the runs differ, for"
            f" {counted(options.steps, 'step')} at most. It is stopped after {options.timeout:,} s"
            " without a step"
        )
        with Runner(options.keep, options.timeout, complain, progress_bar) as runner:
            pair = RunPair(runner, command, options.against, tuple(sorted(set(options.vary))))
            comparison = investigate(pair, options.steps, complain)
        comparison = replace(comparison, notes=(*comparison.notes, *runner.notes))
    except ToolError as error:
        a, b = (ComparedRun("", tuple(each)) for each in commands)
        comparison = result.unknown(str(error), a, b)
    except Interrupted as interruption:
        return ended_by(interruption)
    return publish_comparison(comparison, options)

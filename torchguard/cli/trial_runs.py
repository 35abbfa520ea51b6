"""What `repro` and `parity` share: the options for short runs that are undone, and their end."""

import argparse
import os
import shlex

from torchguard.cli.output import complain
from torchguard.cli.signals import end_like
from torchguard.cli.user_command import step_number
from torchguard.repro.run.limit import Interrupted
from torchguard.repro.run.runner import TIMEOUT


def add_trial_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep",
        metavar="PATH",
        type=_kept_path,
        action="append",
        default=[],
        help="do not undo what is written there, such as a download; may be repeated",
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=step_number,
        default=TIMEOUT,
        help=f"give up after so long without a step (default: {TIMEOUT})",
    )


def ended_by(interruption: Interrupted) -> int:
    complain("interrupted; the command has been stopped, and its changes to files undone")
    return end_like(-interruption.number)


def command_words(text: str) -> list[str]:
    try:
        words = shlex.split(text.replace("\\", "\\\\") if os.sep == "\\" else text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"cannot split {text!r}: {error}") from None
    if not words:
        raise argparse.ArgumentTypeError('name a command, as in "python train.py --resume"')
    name, is_assignment, _ = words[0].partition("=")
    return ["env", *words] if is_assignment and name.isidentifier() else words


def _kept_path(text: str) -> str:
    if not text:  # An unset variable would else name the whole working folder.
        raise argparse.ArgumentTypeError("name a file or a folder")
    return os.path.realpath(os.path.expanduser(text))

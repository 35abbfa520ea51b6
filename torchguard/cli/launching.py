"""What `run` and `repro` share: the user's command, and the environment that guards it."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from torchguard.guard import KNOWN_VARIABLE, ROLL_VARIABLE, VARIABLE, boot
from torchguard.guard.inheritance import Inheritance
from torchguard.model.config_file import MODE_VARIABLE
from torchguard.model.errors import ToolError
from torchguard.model.launch import has_pth_file
from torchguard.model.trace import PLAN_VARIABLE, Plan


def given_command(options: argparse.Namespace, ours: str) -> list[str]:
    command: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise ToolError(f"name a command to run, as in: torchguard {ours} -- python train.py")
    return command


def step_number(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


@contextmanager
def scratch_file(content: bytes = b"") -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        try:
            # On Windows no other process can open a file that deletes itself.
            file: IO[bytes] = tempfile.NamedTemporaryFile(  # noqa: SIM115
                prefix="torchguard-", buffering=0, delete=False
            )
            stack.callback(_remove, file.name)
            stack.enter_context(file).write(content)
        except OSError:
            # A full disk must not keep the job from running.
            file = stack.enter_context(open(os.devnull, "rb"))
        yield file


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def guarded_environment(
    handed_down: Inheritance, roll: str, known: str, plan: Plan | None
) -> dict[str, str]:
    variables = {
        **os.environ,
        VARIABLE: handed_down.to_text(),
        ROLL_VARIABLE: roll,
        KNOWN_VARIABLE: known,
        MODE_VARIABLE: str(handed_down.mode),
    }
    if plan:
        variables[PLAN_VARIABLE] = plan.to_text()
    if not has_pth_file():
        stand_in = os.path.join(os.path.dirname(boot.__file__), "path")
        checkout = os.path.abspath(os.path.join(stand_in, *[os.pardir] * 4))
        paths = (stand_in, os.environ.get("PYTHONPATH"), checkout)
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return variables

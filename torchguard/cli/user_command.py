"""For `run`, `repro` and `parity`: the command after ``--``, step counts, temporary files."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from torchguard.model.errors import ToolError


def given_command(options: argparse.Namespace, ours: str) -> list[str]:
    command: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise ToolError(f"name a command to run, as in: torchguard {ours} -- python train.py")
    _find_beside_us("python", command[0])
    return command


def _find_beside_us(*programs: str) -> None:
    """For an environment that is not active. Its folder goes last, so all on PATH still wins.

    Through PATH, a shell script and the command in ``--against`` find these programs too.
    """
    folder = os.path.dirname(sys.executable)
    if any(not shutil.which(name) and shutil.which(name, path=folder) for name in programs):
        os.environ["PATH"] = os.pathsep.join(filter(None, (*os.get_exec_path(), folder)))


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

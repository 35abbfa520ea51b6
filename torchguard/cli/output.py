"""Writes to standard output, standard error and files safely, and defines the exit statuses."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum

from torchguard.model.errors import ToolError
from torchguard.report.printable import printable


class ExitStatus(IntEnum):
    CLEAN = 0
    FINDINGS = 1
    FAILED = 2
    INTERRUPTED = 130


def wants_colour() -> bool:
    terminal = sys.stdout is not None and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return terminal and not os.environ.get("NO_COLOR")


def complain(message: str) -> None:
    print(f"torchguard: {printable(message)}", file=sys.stderr)


def show(text: str) -> None:
    """Write to standard output, escaping what its encoding lacks."""
    if sys.stdout is not None:
        encoding = sys.stdout.encoding or "utf-8"
        with _writing_output():
            sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def show_bytes(data: bytes) -> None:
    """Write the lines of a user's file: exactly for a program, and harmlessly for a terminal."""
    if sys.stdout is not None and sys.stdout.isatty():
        lines = (line.decode("utf-8", "backslashreplace") for line in data.splitlines())
        show("".join(f"{printable(line.expandtabs(4))}\n" for line in lines))
    elif sys.stdout is not None:
        with _writing_output():
            sys.stdout.buffer.write(data)


@contextmanager
def _writing_output() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        # Python would flush again at exit, and print the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that has seen enough, as `head` has, changes nothing about the result.
        if not isinstance(error, BrokenPipeError):
            raise ToolError(f"cannot write the output: {error.strerror}") from None


def save(text: str, path: str) -> None:
    """Write a file as UTF-8, whole or not at all."""
    save_bytes(text.encode("utf-8", "backslashreplace"), path)


def save_bytes(data: bytes, path: str) -> None:
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # A pipe or a device, such as /dev/null, must not be replaced.
            with open(path, "wb") as stream:
                stream.write(data)
        else:
            _replace(os.path.realpath(path), data)
    except OSError as error:
        raise ToolError(f"cannot write {path}: {error.strerror}") from None


def _replace(path: str, data: bytes) -> None:
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".torchguard-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)

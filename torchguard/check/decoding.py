"""Reads source files as Python does."""

import os
import stat
import tokenize

SIZE_LIMIT = 10 * 2**20
NOTEBOOK_SIZE_LIMIT = 200 * 2**20
"""Most of a large notebook is its outputs. Its code is held to `SIZE_LIMIT`."""


class BadSource(ValueError):
    """A file cannot be read, decoded or parsed."""

    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(cause)
        self.line = line


def own_fault(error: Exception) -> BadSource:
    """For an error that nothing expects: it must cost one file, and not the run."""
    cause = f"{type(error).__name__}: {error}"
    return BadSource(f"cannot be checked, by a fault in torchguard ({cause})")


def read_bytes(path: str) -> bytes:
    """Raises BadSource."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise BadSource("cannot be read: not a regular file")
        check_size(status.st_size, NOTEBOOK_SIZE_LIMIT if path.endswith(".ipynb") else SIZE_LIMIT)
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise BadSource(f"cannot be read: {error.strerror}") from None


def check_size(size: int, limit: int = SIZE_LIMIT) -> None:
    if size > limit:
        raise BadSource(f'larger than the limit of {limit >> 20} MiB; list it under "exclude"')


def decode_source(data: bytes) -> tuple[str, str]:
    """The text with its line ends untouched, and an encoding that gives `data` back.

    Raises BadSource.
    """
    try:
        encoding, _ = tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)
        return data.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding}"
        raise BadSource(f"cannot be decoded: {cause}", line) from None
    except (SyntaxError, LookupError, ValueError) as error:
        advice = "save it as UTF-8 (Python does not read UTF-16)"
        raise BadSource(f"cannot be decoded: {error}; {advice}") from None


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text

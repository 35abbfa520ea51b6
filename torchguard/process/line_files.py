"""Writes JSON Lines files: the record, the trace and the close watch. All raise OSError."""

from collections.abc import Iterable
from contextlib import suppress

from torchguard.process.launch import host_name
from torchguard.process.unpatched import json, os

_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def new_name(suffix: str) -> str:
    """For a file of this process. Hosts share folders, and process ids come again."""
    return f"{host_name()}-{os.getpid()}-{os.urandom(3).hex()}{suffix}"


def as_lines(values: Iterable[object], *, compact: bool = False) -> bytes:
    encode = _compact if compact else json.dumps
    return "".join([f"{encode(value)}\n" for value in values]).encode()


def append(path: str, data: bytes) -> None:
    """The file must exist, so that the caller learns when it was deleted."""
    _write_to(path, os.O_APPEND, data)


def replace(path: str, data: bytes) -> None:
    """Makes the file and its folder. What is on disk stays until its successor is complete."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.draft"
    try:
        _write_to(draft, os.O_CREAT | os.O_TRUNC, data)
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
        raise


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _write_to(path: str, flags: int, data: bytes) -> None:
    # No descriptor is kept: a program that closes them all could reuse its number.
    descriptor = os.open(path, os.O_WRONLY | flags, 0o666)
    try:
        write_all(descriptor, data)
    finally:
        os.close(descriptor)

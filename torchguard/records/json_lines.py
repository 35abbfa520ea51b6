"""Reads a record file as a stream of events."""

import io
import json
from collections.abc import Iterator
from typing import Any, TypeVar

from torchguard.model.encoding import saved_encoding
from torchguard.model.findings import Place

T = TypeVar("T")
_REQUIRED: Any = object()


class Damaged(Exception):
    """A line that is not what the record format says. The text says how."""


def numbered_lines(path: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. Raises OSError."""
    with open(path, "rb") as raw:
        # A byte that cannot be decoded becomes an escape that JSON refuses, and spoils one line.
        text = io.TextIOWrapper(raw, saved_encoding(raw.peek(2)), errors="backslashreplace")
        with text:
            yield from ((number, line) for number, line in enumerate(text, 1) if line.strip())


def parse(line: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise Damaged("not valid JSON" if line.endswith("\n") else "cut short") from None


def field(event: object, key: str, kind: type[T], default: T = _REQUIRED) -> T:
    """The value of `key`, which must be a `kind`. With a default, it may be missing or null."""
    value = event.get(key) if isinstance(event, dict) else None
    if value is None and default is not _REQUIRED:
        return default
    if kind is float and type(value) is int and abs(value) < 2**63:
        value = float(value)
    if type(value) is not kind:
        raise Damaged(f'"{key}" is missing or of the wrong type')
    return value


def strings(event: object, key: str) -> tuple[str, ...]:
    return tuple(map(str, field(event, key, list, [])))


def optional_number(event: object, key: str) -> int | None:
    number = field(event, key, int, -1)
    return number if number >= 0 else None


def places(event: object, key: str) -> tuple[Place, ...]:
    return tuple(
        Place(field(item, "path", str), field(item, "line", int), field(item, "message", str, ""))
        for item in field(event, key, list, [])
    )

"""Reads JSON Lines files, and checks what they hold against the types that the writers use.

It imports msgspec, so nothing in a guarded process may import it.
"""

import io
import json
from collections.abc import Iterator
from typing import Any, Generic, NotRequired, TypedDict, TypeVar, get_args, get_type_hints

import msgspec

from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path

T = TypeVar("T")


class Damaged(Exception):
    """What was read is not what its format says. The text says how."""


class _Named(TypedDict):
    event: str


class _Timed(TypedDict):
    time: float


class _Versioned(TypedDict):
    version: int
    torchguard: NotRequired[object]


class EventTypes(Generic[T]):
    """The events of one format: a union of TypedDicts, each with its name under "event"."""

    def __init__(self, union: Any) -> None:
        self._by_name: dict[str, type[T]] = {
            get_args(get_type_hints(member)["event"])[0]: member for member in get_args(union)
        }

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._by_name

    def validate(self, value: object) -> T | None:
        """None for an event of a later release. Raises Damaged."""
        declared = self._by_name.get(event_name(value))
        return validate(value, declared) if declared else None


def numbered_lines(path: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. Raises OSError."""
    with open(path, "rb") as raw:
        # A crash can leave zeros at the start of a file, and they would pass for UTF-32.
        encoding = json.detect_encoding(raw.peek().lstrip(b"\0"))
        # A byte that cannot be decoded becomes an escape that JSON refuses, and spoils one line.
        with io.TextIOWrapper(raw, encoding, errors="backslashreplace") as text:
            yield from ((number, line) for number, line in enumerate(text, 1) if line.strip())


def parse(line: str) -> object:
    """Not by msgspec, which refuses the NaN and lone surrogates that `json` writes."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise Damaged("not valid JSON" if line.endswith("\n") else "cut short") from None


def first_line(path: str) -> object:
    """Raises Damaged and OSError."""
    return parse(next(numbered_lines(path), (0, ""))[1])


def validate(value: object, declared: type[T]) -> T:
    """`value` as a `declared`, less the keys that it does not know. Raises Damaged."""
    try:
        return msgspec.convert(value, declared)
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        raise Damaged(str(error)) from None


def event_name(value: object) -> str:
    return validate(value, _Named)["event"]


def event_time(value: object) -> float:
    return validate(value, _Timed)["time"]


def refuse_newer(header: object, path: str, format_name: str, known: int) -> None:
    """Call it before `validate`: to that, a newer format may look like damage."""
    stated = validate(header, _Versioned)
    if stated["version"] > known:
        author = f", written by torchguard {stated['torchguard']}" if "torchguard" in stated else ""
        raise ToolError(
            f"{display_path(path)} is in {format_name} format {stated['version']}{author};"
            f" this torchguard reads format {known}, so upgrade it"
        )

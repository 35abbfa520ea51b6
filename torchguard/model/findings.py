"""The data types of a finding: a rule's violation with its message, source location and JSON."""

from dataclasses import dataclass
from typing import Any

from torchguard.process.unpatched import os

JSON_VERSION = 1


@dataclass(frozen=True)
class Place:
    """A line that helps to explain a finding, or one frame of its stack."""

    path: str
    line: int
    message: str = ""
    cell: int | None = None
    """In a notebook: as in `Finding`. The message names it too."""

    def __str__(self) -> str:
        return f"{display_path(self.path)}:{self.line}" if self.line else display_path(self.path)

    def to_json(self) -> dict[str, Any]:
        return {"path": display_path(self.path), "line": self.line, "message": self.message}


@dataclass(frozen=True)
class Span:
    """Where on its line a static finding starts, and where it ends. Characters count from 1."""

    column: int
    end_line: int
    end_column: int
    """Just past the last character."""


@dataclass(frozen=True)
class Advice:
    """A finding's message and suggested fix."""

    message: str
    """What will happen."""
    fix: str
    """What to write instead."""


@dataclass(frozen=True)
class Occurrence:
    """The run-time details of a finding: how often, and in which ranks, workers and test."""

    blocked: bool
    count: int = 1
    ranks: tuple[int, ...] = ()
    workers: tuple[int, ...] = ()
    test: str | None = None
    stack: tuple[Place, ...] = ()
    """Outermost frame first; each message is a function's name."""

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"blocked": self.blocked, "count": self.count}
        if self.ranks:
            data |= {"rank": self.ranks[0], "ranks": list(self.ranks)}
        if self.workers:
            data |= {"worker": self.workers[0], "workers": list(self.workers)}
        if self.test:
            data["test"] = self.test
        if self.stack:
            data["stack"] = [frame.to_json() for frame in self.stack]
        return data


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    path: str
    line: int
    fix: str = ""
    source: str = ""
    """The text of the line when it was found, which a later edit cannot falsify."""
    related: tuple[Place, ...] = ()
    occurrence: Occurrence | None = None
    span: Span | None = None
    cell: int | None = None
    """In a notebook: the cell, counting every cell from 1. Lines then count within it."""
    repairable: bool = True
    """False where the advice rests on a guess, so that `--fix` must leave the code alone."""
    subject: str = ""
    """For `--fix`: torch's dotted name for what is assigned or called, where a repair needs it."""

    @property
    def where(self) -> str:
        cell = "" if self.cell is None else f":cell {self.cell}"
        return f"{display_path(self.path)}{cell}:{self.line}"

    def to_json(self) -> dict[str, Any]:
        data = {
            "rule": self.rule,
            "message": self.message,
            "path": display_path(self.path),
            "line": self.line,
            "fix": self.fix,
            "source": self.source,
            "related": [place.to_json() for place in self.related],
        }
        if self.span:
            data |= vars(self.span)
        if self.cell is not None:
            data["cell"] = self.cell
        return data | (self.occurrence.to_json() if self.occurrence else {})


def display_path(path: str) -> str:
    """`path` relative to the working directory, if it lies below it."""
    try:
        here = os.path.join(os.getcwd(), "")
    except OSError:
        return path
    return path[len(here) :].replace(os.sep, "/") if path.startswith(here) else path

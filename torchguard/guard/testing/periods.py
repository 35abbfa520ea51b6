"""Types for a test, a fixture's life or a collection, each of which must restore the switches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from torchguard.model.findings import Place

Treatment: TypeAlias = Literal["report", "restore", "keep"]


@dataclass(frozen=True)
class Actor:
    """A test, a fixture or a collected module."""

    name: str
    test: str
    """The id of the test or module that it runs for."""
    place: Callable[[], Place]
    """Its own line, where a change that no hook saw is reported."""


@dataclass(eq=False)
class Period:
    """A module's collection, a test, or the life of the fixtures of one wider scope."""

    is_collection: bool = False
    leaks: Treatment = "report"
    modes: Treatment = "report"


@dataclass(frozen=True, eq=False)
class Turn:
    period: Period
    actor: Actor

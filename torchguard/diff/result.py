"""What a comparison of two runs comes to."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from torchguard.model.findings import Place

Kind: TypeAlias = Literal["generator", "order", "data", "weights", "operation", "setting"]


@dataclass(frozen=True)
class Cause:
    """Where a difference comes from, as far as the close watch could follow it."""

    kind: Kind
    place: Place
    message: str
    fix: str
    is_certain: bool
    """If not, `place` is only the earliest line at which the runs are known to differ."""
    source: str = ""
    """The text of that line."""
    related: tuple[Place, ...] = ()


@dataclass(frozen=True)
class Difference:
    """A setting, or a part of the environment, in the two runs."""

    what: str
    a: object
    b: object
    places: tuple[Place, ...] = ()
    """The lines that set it, where they are known."""

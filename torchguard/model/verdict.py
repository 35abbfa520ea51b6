"""What is known about whether a write will be undone."""

import enum
from collections.abc import Iterable
from typing import NamedTuple


class Verdict(enum.Enum):
    RESTORED = enum.auto()
    """Something that is open around the write will put it back."""
    UNKNOWN = enum.auto()
    """It cannot be told, which is never a reason to accuse."""
    BARE = enum.auto()
    """Nothing can: all that is open around it was understood, and none of it touches the state."""


class ScopeVerdict(NamedTuple):
    """What the guard found open around a write."""

    verdict: Verdict
    closes: bool = False
    """The write is itself part of a cleanup."""


def strongest(verdicts: Iterable[Verdict]) -> Verdict:
    """One thing that restores is enough, and one doubt outweighs all that is bare."""
    found = Verdict.BARE
    for verdict in verdicts:
        if verdict is Verdict.RESTORED:
            return verdict
        if verdict is Verdict.UNKNOWN:
            found = verdict
    return found

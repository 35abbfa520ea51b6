"""What is known about whether a write will be undone."""

import enum


class Verdict(enum.Enum):
    RESTORED = enum.auto()
    """Something that is open around the write will put it back."""
    UNKNOWN = enum.auto()
    """It cannot be told, which is never a reason to accuse."""
    BARE = enum.auto()
    """Nothing can: all that is open around it was understood, and none of it touches the state."""

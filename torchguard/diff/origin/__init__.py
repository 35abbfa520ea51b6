"""Follows a differing value back through the close watches of two runs."""

from collections.abc import Sequence

from torchguard.diff.result import Cause, Difference, Suspect


def find_cause(
    a_folder: str, b_folder: str, suspects: list[Suspect], differences: Sequence[Difference]
) -> Cause | None:
    """None if the close watch saw no difference, or left no record."""
    return None

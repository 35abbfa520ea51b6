"""Formats numbers for messages: plurals ("3 files") and ranges ("0-3, 7")."""

from collections.abc import Sequence
from itertools import groupby


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def ranges(numbers: Sequence[int]) -> str:
    """Sorted numbers as ``0-3, 7``."""
    spans = ([n for _, n in span] for _, span in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)

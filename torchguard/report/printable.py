"""Keeps other people's text from acting on a terminal."""

import re
from collections.abc import Sequence
from itertools import groupby

# Control characters, line and direction controls, and the stand-ins for a name's non-UTF-8 bytes.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with what a terminal would obey written as Python escapes."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def ranges(numbers: Sequence[int]) -> str:
    """Sorted numbers as ``0-3, 7``."""
    spans = ([n for _, n in span] for _, span in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)

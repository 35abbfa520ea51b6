"""Builds lines of styled text, coloured by rich on a terminal and plain elsewhere."""

import io
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import TypeAlias

from torchguard.report.printable import printable

Text: TypeAlias = tuple[tuple[str, str], ...]
"""A line's parts, each with its style."""


def joined(lines: Iterable[Text], *, colour: bool) -> str:
    # A bare checkout may lack rich.
    if not (colour and find_spec("rich")):
        return "".join("".join(part for part, _ in line) + "\n" for line in lines)
    from rich import text
    from rich.console import Console

    output = io.StringIO()
    # Lines are never wrapped, so that a place or a fix can be copied.
    console = Console(file=output, force_terminal=True, color_system="standard", soft_wrap=True)
    console.print(text.Text("\n").join(text.Text.assemble(*line) for line in lines))
    return output.getvalue()


def styled(*parts: str | tuple[str, str]) -> Text:
    """Parts, or (part, style) pairs. Every word of the report passes here, and none is markup."""
    return tuple(
        (printable(p), "") if isinstance(p, str) else (printable(p[0]), p[1]) for p in parts
    )


def source_lines(source: str, first: int) -> Iterator[Text]:
    for number, line in enumerate(source.strip().split("\n"), first):
        if line:
            yield styled((f"  {number:>5} | ", "dim"), line.rstrip().expandtabs(4))

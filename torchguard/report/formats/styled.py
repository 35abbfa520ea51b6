"""Lines of text for people, in colour on a terminal."""

import io
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from torchguard.report.printable import printable


def joined(lines: Iterable[Text], *, colour: bool) -> str:
    if not colour:
        return "".join(f"{line.plain}\n" for line in lines)
    output = io.StringIO()
    # Lines are never wrapped, so that a place or a fix can be copied.
    console = Console(file=output, force_terminal=True, color_system="standard", soft_wrap=True)
    console.print(Text("\n").join(lines))
    return output.getvalue()


def styled(*parts: str | tuple[str, str]) -> Text:
    """Parts, or (part, style) pairs. Every word of the report passes here, and none is markup."""
    return Text.assemble(
        *(printable(p) if isinstance(p, str) else (printable(p[0]), p[1]) for p in parts)
    )


def source_lines(source: str, first: int) -> Iterator[Text]:
    for number, line in enumerate(source.strip().split("\n"), first):
        if line:
            yield styled((f"  {number:>5} | ", "dim"), line.rstrip().expandtabs(4))

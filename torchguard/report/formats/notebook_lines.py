"""Maps a notebook's cell and line to the position in its .ipynb file."""

import json
import re
from bisect import bisect_right

from torchguard.model.findings import Span

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"(?P<is_key>\s*:)?')
_LINE_END = re.compile(r"\r\n?|\n")


def lines_in_file(text: str) -> dict[tuple[int, int], tuple[int, Span]]:
    """For each cell and line in it, the JSON string that it starts in. Empty for no notebook."""
    starts = [0, *(end.end() for end in _LINE_END.finditer(text))]
    found: dict[tuple[int, int], tuple[int, Span]] = {}
    try:
        for number, cell in enumerate(json.loads(_STRING.sub(_tagged, text))["cells"], 1):
            source, line = cell.get("source", []), 1
            for piece in [source] if isinstance(source, str) else source:
                start, end, code = piece.split(" ", 2)
                row = bisect_right(starts, int(start))
                before = starts[row - 1] - 1
                place = row, Span(int(start) - before, row, int(end) - before)
                *ended, rest = _LINE_END.split(code)
                for offset in range(len(ended) + bool(rest)):
                    found.setdefault((number, line + offset), place)
                line += len(ended)
    except (ValueError, RecursionError, AttributeError, KeyError, TypeError):
        return {}
    return found


def _tagged(string: re.Match[str]) -> str:
    """The parser tells no positions, so each value carries its own through it."""
    return string[0] if string["is_key"] else f'"{string.start()} {string.end()} {string[0][1:]}'

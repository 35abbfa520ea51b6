"""Turns a Jupyter notebook into one module, line for line."""

import ast
import json
import re
import warnings
from bisect import bisect_right
from typing import Any, NamedTuple

from torchguard.check.decoding import BadSource, check_size, decode_source, with_plain_line_ends

_CELL_MAGIC = re.compile(r"\s*%%(\w+)")
_RUN_THEIR_BODY = frozenset({"time", "timeit", "capture", "prun", "debug"})
_BARE_MAGICS = """pip conda mamba cd ls pwd cat cp mv rm mkdir env run load_ext reload_ext
    autoreload matplotlib time timeit"""
_MAGIC = re.compile(
    rf"""(?P<indent>\s*)(?:
        (?P<target>[\w.,\ ]+=\s*)[%!]
        | [%!?]
        | [\w.*]+\?\??\s*$
        | (?:{"|".join(_BARE_MAGICS.split())})\ +[^\s=(]
    )""",
    re.VERBOSE,
)


class SourceFile(NamedTuple):
    code: str
    """What is parsed."""
    written: str
    """The same lines as the user sees them."""
    cells: tuple[tuple[int, int], ...] = ()
    """The first line of each code cell, and its number."""

    def locate(self, line: int) -> tuple[int | None, int]:
        """The cell of a line of `code`, and the line within it."""
        if not self.cells or line < 1:
            return None, line
        first, cell = self.cells[bisect_right(self.cells, line, key=lambda c: c[0]) - 1]
        return cell, line - first + 1


def read_source(path: str, data: bytes) -> SourceFile:
    """Raises BadSource."""
    if not path.endswith(".ipynb"):
        text = with_plain_line_ends(decode_source(data)[0])
        return SourceFile(text, text)
    code: list[str] = []
    written: list[str] = []
    cells = []
    texts = _code_cells(data)
    check_size(sum(map(len, texts.values())))
    for number, text in texts.items():
        cells.append((len(code) + 1, number))
        lines = with_plain_line_ends(text).split("\n")
        written += lines
        code += _without_magics(lines)
    return SourceFile("\n".join(code), "\n".join(written), tuple(cells))


def _code_cells(data: bytes) -> dict[int, str]:
    try:
        try:
            document = json.loads(data)
        except json.JSONDecodeError as error:
            # Jupyter itself takes an empty file for a new notebook.
            document = json.loads(error.doc.strip() or '{"cells": []}')
    except (ValueError, RecursionError) as error:
        raise BadSource(f"not a notebook: invalid JSON: {error}") from None
    try:
        if not _is_python(document.get("metadata") or {}):
            return {}
        return {
            number: "".join(cell["source"])
            for number, cell in enumerate(document["cells"], 1)
            if cell["cell_type"] == "code"
        }
    except (AttributeError, KeyError, TypeError):
        raise BadSource("not a notebook of format 4: its cells cannot be read") from None


def _is_python(metadata: dict[str, Any]) -> bool:
    kernel, language = metadata.get("kernelspec") or {}, metadata.get("language_info") or {}
    return "python" in str(kernel.get("language") or language.get("name") or "python").lower()


def _without_magics(written: list[str]) -> list[str]:
    """Only a line that Python refuses is taken for a magic: ``% 2`` may continue an expression."""
    first = next((line for line in written if line.strip() and not line.startswith("#")), "")
    cell_magic = _CELL_MAGIC.match(first)
    if cell_magic and cell_magic[1] not in _RUN_THEIR_BODY:
        return [""] * len(written)
    # IPython drops the indentation that a cell starts with.
    indent = first[: len(first) - len(first.lstrip())]
    lines = [line.removeprefix(indent) for line in written]
    while (index := _refused_line(lines)) is not None and (magic := _MAGIC.match(lines[index])):
        continued = lines[index].rstrip().endswith("\\")
        lines[index] = f"{magic['indent']}{magic['target'] or ''}..."
        while continued and (index := index + 1) < len(lines):
            continued, lines[index] = lines[index].rstrip().endswith("\\"), ""
    return lines


def _refused_line(lines: list[str]) -> int | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse("\n".join(lines))
    except SyntaxError as error:
        return min(error.lineno or 1, len(lines)) - 1
    except (ValueError, RecursionError, MemoryError):
        pass  # The parser of the whole notebook names these.
    return None

"""Turns a Jupyter notebook into one module, line for line."""

import ast
import json
import warnings
from bisect import bisect_right
from typing import Any, NamedTuple

from torchguard.check.decoding import BadSource, check_size, decode_source, with_plain_line_ends
from torchguard.check.magics import cell_body, without_magics


class SourceFile(NamedTuple):
    code: str
    """What is parsed."""
    written: str
    """The same lines as the user sees them."""
    cells: tuple[tuple[int, int], ...] = ()
    """The first line of each code cell, and its number."""
    bad_cells: tuple[BadSource, ...] = ()
    """Why each cell that is left out of `code` cannot be parsed."""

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
    cells, bad_cells = [], []
    texts = _code_cells(data)
    check_size(sum(map(len, texts.values())))
    for number, text in texts.items():
        cells.append((len(code) + 1, number))
        lines = with_plain_line_ends(text).split("\n")
        written += lines
        try:
            code += _as_python("\n".join(cell_body(lines))).split("\n")
        except SyntaxError as error:
            line = len(code) + min(error.lineno or 1, len(lines))
            bad_cells.append(BadSource(f"cannot be parsed: {error.msg}", line))
            code += [""] * len(lines)
    return SourceFile("\n".join(code), "\n".join(written), tuple(cells), tuple(bad_cells))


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


def _as_python(cell: str) -> str:
    """Raises SyntaxError."""
    if _is_plain_python(cell):
        return cell
    code = without_magics(cell)
    if not _is_plain_python(code):
        # mypy is slow to import, but may know syntax that is newer than this Python.
        from torchguard.analysis.tree.parsing import parse_module

        parse_module(code, "cell.py", "cell")
    return code


def _is_plain_python(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True

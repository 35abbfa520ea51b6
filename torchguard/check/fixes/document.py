"""A file's text, line ends and all, beside its syntax tree."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from torchguard.model.findings import Finding

Node = TypeVar("Node", bound=ast.stmt | ast.expr)


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def insertion(offset: int, text: str) -> Edit:
    return Edit(offset, offset, text)


class Document:
    def __init__(self, text: str) -> None:
        self.text = text
        # Not `splitlines`, which also splits at form feeds and at U+2028.
        self.lines: list[str] = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|\Z)", text)
        self._starts = [0, *accumulate(map(len, self.lines))]
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(re.sub(r"\r\n?", "\n", text))
        self._parents = {
            c: node for node in ast.walk(self.tree) for c in ast.iter_child_nodes(node)
        }

    def start(self, node: Any) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Any) -> int:
        return self._offset(node.end_lineno, node.end_col_offset)

    def on_line(self, kind: type[Node], line: int) -> Iterator[Node]:
        return (n for n in self._parents if isinstance(n, kind) and n.lineno == line)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            yield (node := self._parents[node])

    def position(self, finding: Finding) -> tuple[int, int] | None:
        """The offsets at which the finding starts and ends."""
        if finding.span is None:
            return None
        span, starts = finding.span, self._starts
        return (
            starts[finding.line - 1] + span.column - 1,
            starts[span.end_line - 1] + span.end_column - 1,
        )

    def separator_before(self, node: Any) -> str:
        """What parts a new list item from `node`: a space, or a line end and `node`'s indent."""
        before = self.text[self._starts[node.lineno - 1] : self.start(node)]
        if before.strip():
            return " "
        previous: str = self.lines[node.lineno - 2]
        return previous[len(previous.rstrip("\r\n")) :] + before

    def still_shows(self, finding: Finding) -> bool:
        """False if the file was edited after it was checked."""
        last = finding.span.end_line if finding.span else finding.line
        return last <= len(self.lines) and self.lines[finding.line - 1].strip().startswith(
            finding.source.strip()
        )

    def edited(self, edits: Iterable[Edit]) -> str:
        text = self.text
        for start, end, replacement in sorted(edits, reverse=True):
            text = text[:start] + replacement + text[end:]
        return text

    def _offset(self, line: int, utf8_column: int) -> int:
        return self._starts[line - 1] + len(self.lines[line - 1].encode()[:utf8_column].decode())

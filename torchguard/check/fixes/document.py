"""A file for ``--fix`` to edit: its exact text, its syntax tree, and offsets between them."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from torchguard.analysis.tree.python_ast import bound_name, last_name, parse_quietly
from torchguard.model.findings import Finding, display_path

Node = TypeVar("Node", bound=ast.stmt | ast.expr)


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def insertion(offset: int, text: str) -> Edit:
    return Edit(offset, offset, text)


class Unsafe(Exception):
    """A repair might change what the program does, for the reason given."""


def _bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.alias):
        return [bound_name(node)]
    if isinstance(node, ast.Global | ast.Nonlocal):
        return node.names
    name = node.arg if isinstance(node, ast.arg) else getattr(node, "name", None)
    return [name] if isinstance(name, str) else []


class Document:
    def __init__(self, text: str, path: str = "") -> None:
        self.text = text
        self._path = path
        # Not `splitlines`, which also splits at form feeds and at U+2028.
        self.lines: list[str] = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|\Z)", text)
        self._starts = [0, *accumulate(map(len, self.lines))]
        self.tree = parse_quietly(re.sub(r"\r\n?", "\n", text))
        self._parents = {
            c: node for node in ast.walk(self.tree) for c in ast.iter_child_nodes(node)
        }

    @cached_property
    def named(self) -> dict[str, list[ast.AST]]:
        """The nodes that have each `last_name`."""
        found = defaultdict(list)
        for node in self._parents:
            found[last_name(node)].append(node)
        return {name: nodes for name, nodes in found.items() if name}

    @cached_property
    def binders(self) -> dict[str, list[ast.AST]]:
        """What binds or deletes each name, in any scope. Star imports are under "*"."""
        found = defaultdict(list)
        for node in self._parents:
            for name in _bound_by(node):
                found[name].append(node)
        return dict(found)

    @property
    def line_end(self) -> str:
        return self.lines[0][len(self.lines[0].rstrip("\r\n")) :] or "\n"

    def code(self, node: ast.AST) -> str:
        return self.text[self.start(node) : self.end(node)]

    def where(self, node: ast.AST) -> str:
        return f"{display_path(self._path)}:{getattr(node, 'lineno', 1)}"

    def parent(self, node: ast.AST) -> ast.AST:
        return self._parents[node]

    def holds(self, node: ast.AST, finding: Finding) -> bool:
        """Whether the finding ends within `node`."""
        position = self.position(finding)
        return position is not None and self.start(node) < position[1] <= self.end(node)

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

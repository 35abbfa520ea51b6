"""Finds the syntax that an instruction, or a function object, was compiled from."""

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType, FunctionType
from typing import Any

from torchguard.guard.attribution.live_objects import locals_of
from torchguard.guard.attribution.source.parsing import Function, ParsedSource, source_of


@dataclass(eq=False)
class Location:
    source: ParsedSource
    globals: dict[str, Any]
    chain: list[ast.AST]
    """From the module down to the innermost node."""
    variables: Callable[[], dict[str, Any]] = dict
    """The function's variables that have a value now."""

    def below(self, *nodes: ast.AST) -> "Location":
        return replace(self, chain=[*self.chain, *nodes])

    def up_to(self, node: ast.AST) -> "Location":
        return replace(self, chain=self.chain[: self.chain.index(node) + 1])

    @property
    def statement(self) -> ast.stmt | None:
        return next((node for node in reversed(self.chain) if isinstance(node, ast.stmt)), None)

    @property
    def function(self) -> Function | None:
        """The innermost function whose body this is in, or which this is."""
        return next(self.functions(), None)

    @property
    def body(self) -> Function | ast.Module:
        return self.function or self.source.tree

    @property
    def enclosing_class(self) -> ast.ClassDef | None:
        return next((n for n in reversed(self.chain) if isinstance(n, ast.ClassDef)), None)

    def functions(self) -> Iterator[Function]:
        """Innermost first. A decorator or a default belongs to the code around its function."""
        inner = None
        for node in reversed(self.chain):
            if isinstance(node, Function) and (inner is None or inner in statements(node)):
                yield node
            inner = node

    def ignored_rules(self) -> frozenset[str]:
        """What the comments on this statement silence; for a block, those on its header."""
        statement = self.statement
        if statement is None or not self.source.ignores:
            return frozenset()
        first, last = first_line(statement), statement.end_lineno or 0
        if block := getattr(statement, "body", None):
            last = max(statement.lineno, first_line(block[0]) - 1)
        comments = (self.source.ignores.get(line, ()) for line in range(first, last + 1))
        return frozenset().union(*comments)


def position(code: CodeType, offset: int) -> tuple[int | None, ...]:
    """First line, last line, first column and last column."""
    return next(islice(code.co_positions(), offset // 2, None))


def locate(code: CodeType, offset: int, module_globals: dict[str, Any]) -> Location | None:
    source = source_of(code, module_globals)
    line, end_line, column, end_column = position(code, offset)
    if source is None or line is None or end_line is None or not source.is_source_of(code):
        return None
    chain = _chain(source.tree, (line, column), (end_line, end_column))
    location = Location(source, module_globals, chain)
    is_named = not code.co_name.startswith("<")
    # A file that was edited after its import no longer has the definition where it was.
    if is_named and not any(_defines(node, code) for node in chain):
        return None
    return location if len(chain) > 1 else None


def locate_frame(frame: FrameType) -> Location | None:
    found = locate(frame.f_code, max(frame.f_lasti, 0), frame.f_globals)
    return found and replace(found, variables=variables_of(frame))


def variables_of(frame: FrameType | None) -> Callable[[], dict[str, Any]]:
    """They are read when first asked for."""
    found: dict[str, Any] = {}

    def variables() -> dict[str, Any]:
        if frame is not None and not found:
            found.update(locals_of(frame))
        return found

    return variables


def locate_function(function: FunctionType) -> Location | None:
    code = function.__code__
    source = source_of(code, function.__globals__)
    chain = source and _chain_to_definition(source, code)
    return Location(source, function.__globals__, chain) if source and chain else None


@lru_cache(maxsize=1024)
def _chain_to_definition(source: ParsedSource, code: CodeType) -> list[ast.AST] | None:
    if not source.is_source_of(code):
        return None
    line = (code.co_firstlineno, None)
    chain = _chain(source.tree, line, line)
    if code.co_name == "<lambda>":
        # The position of its body tells it from others on the line.
        spans = [span for span in code.co_positions() if span[0] and span[3]]
        first, last, column, end = max(spans, key=lambda s: s[2] or 0, default=(0, 0, 0, 0))
        chain = _chain(source.tree, (first or 0, column), (last or 0, end))
    ends = [index + 1 for index, node in enumerate(chain) if _defines(node, code)]
    return chain[: ends[-1]] if ends else None


@lru_cache(maxsize=1024)
def nodes_of(body: Function | ast.Module | ast.ClassDef) -> list[ast.AST]:
    return list(own_nodes(statements(body)))


def statements(body: Function | ast.Module | ast.ClassDef) -> list[ast.AST]:
    return [body.body] if isinstance(body, ast.Lambda) else list(body.body)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """`nodes` and all below them, but not what is inside the functions and classes they define."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            pending.extend(ast.iter_child_nodes(node))


def start_of(node: Any) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end_of(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


def first_line(node: Any) -> int:
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


def _defines(node: ast.AST, code: CodeType) -> bool:
    name = "<lambda>" if isinstance(node, ast.Lambda) else getattr(node, "name", None)
    return name == code.co_name and first_line(node) == code.co_firstlineno


def _chain(
    tree: ast.AST, start: tuple[int, int | None], end: tuple[int, int | None]
) -> list[ast.AST]:
    """The nodes that contain a span. A column is None where only lines are known."""

    def contains(node: Any) -> bool:
        if not hasattr(node, "lineno"):
            return any(map(contains, ast.iter_child_nodes(node)))
        if start[1] is None or end[1] is None:
            return bool(first_line(node) <= start[0] and end[0] <= node.end_lineno)
        begins = (first_line(node), node.col_offset) <= (start[0], start[1])
        return begins and (end[0], end[1]) <= (node.end_lineno, node.end_col_offset)

    chain = [tree]
    while child := next(filter(contains, ast.iter_child_nodes(chain[-1])), None):
        chain.append(child)
    return chain

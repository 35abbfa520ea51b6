"""Parses a running module's source, and checks that the file was not edited since its import."""

import ast
import dis
import sys
import warnings
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, TypeAlias

from torchguard.model.rules.ignores import inline_ignores
from torchguard.process.caching import computed_once
from torchguard.process.unpatched import source_lines

Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_PARSED_AS = "<torchguard>"
_SILENCE = ("ignore", None, Warning, _PARSED_AS, 0)
_CACHE_LIMIT = 64
_NAMING = frozenset({"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "LOAD_GLOBAL", "LOAD_NAME"})
_sources: dict[str, "ParsedSource | None"] = {}


@dataclass(eq=False)
class ParsedSource:
    lines: list[str]
    tree: ast.Module
    _compiled_to: dict[CodeType, bool] = field(default_factory=dict)

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    @computed_once
    def ignores(self) -> dict[int, frozenset[str]]:
        return inline_ignores("".join(self.lines))

    def is_source_of(self, code: CodeType) -> bool:
        """Whether each name that `code` uses still stands where it was compiled.

        Compiling again would not do: pytest and run-time type checkers add to the code.
        """
        if code not in self._compiled_to:
            self._compiled_to[code] = all(map(self._has, dis.get_instructions(code)))
        return self._compiled_to[code]

    def _has(self, step: dis.Instruction) -> bool:
        if step.opname not in _NAMING or step.positions is None or "__" in step.argval:
            return True
        line, end_line, _, end_column = step.positions
        if not (line and end_line and step.argval.isidentifier()):
            return True
        text = self.line(end_line).encode(errors="replace")
        if (
            step.argval.encode() in text
            if end_column is None
            else text[:end_column].endswith(step.argval.encode())
        ):
            return True
        return line in self._asserts or (line, end_line) in self._rewritten

    @computed_once
    def _asserts(self) -> set[int]:
        found = (node for node in ast.walk(self.tree) if isinstance(node, ast.Assert))
        return {line for node in found for line in range(node.lineno, (node.end_lineno or 0) + 1)}

    @computed_once
    def _rewritten(self) -> set[tuple[int, int | None]]:
        """The lines of statements to which the compiler or an import hook ascribes other names."""
        kinds = ast.AugAssign | ast.Return | ast.AnnAssign | ast.ClassDef | Function
        return {(n.lineno, n.end_lineno) for n in ast.walk(self.tree) if isinstance(n, kinds)}


def source_of(code: CodeType, module_globals: dict[str, Any]) -> ParsedSource | None:
    filename = code.co_filename
    if filename == "<string>":
        # Every `exec` has this name too, so only the text of `python -c` is known for certain.
        return _parse(_command_text(code))
    return source_in(filename, module_globals)


def source_in(filename: str, module_globals: dict[str, Any] | None = None) -> ParsedSource | None:
    if filename not in _sources:
        if len(_sources) >= _CACHE_LIMIT:
            _sources.clear()
        _sources[filename] = _parse(source_lines(filename, module_globals))
    return _sources[filename]


def _command_text(code: CodeType) -> list[str]:
    if sys.argv[:1] != ["-c"] or len(sys.orig_argv) <= len(sys.argv):
        return []
    text = sys.orig_argv[-len(sys.argv)]
    return text.splitlines(keepends=True) if all(name in text for name in code.co_names) else []


def _parse(lines: list[str]) -> ParsedSource | None:
    if not lines:
        return None
    # The compiler has given this file's warnings before. `catch_warnings` would silence them too,
    # but it makes Python forget which of the program's own warnings it has already shown.
    filters: Any = warnings.filters
    filters.insert(0, _SILENCE)
    try:
        return ParsedSource(lines, ast.parse("".join(lines), _PARSED_AS))
    except (SyntaxError, ValueError, RecursionError):
        return None
    finally:
        filters.remove(_SILENCE)

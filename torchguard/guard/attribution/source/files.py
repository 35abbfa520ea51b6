"""The parsed source of a running module."""

import ast
import linecache
import sys
import warnings
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any, TypeAlias

from torchguard.model.rules.ignores import inline_ignores

Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_PARSED_AS = "<torchguard>"
_SILENCE = ("ignore", None, Warning, _PARSED_AS, 0)
_CACHE_LIMIT = 64
_sources: dict[str, "ParsedSource | None"] = {}


@dataclass(eq=False)
class ParsedSource:
    lines: list[str]
    tree: ast.Module

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    @cached_property
    def ignores(self) -> dict[int, frozenset[str]]:
        return inline_ignores("".join(self.lines))


def source_of(code: CodeType, module_globals: dict[str, Any]) -> ParsedSource | None:
    filename = code.co_filename
    if filename == "<string>":
        # Every `exec` has this name too, so only the text of `python -c` is known for certain.
        return _parse(_command_text(code))
    if filename not in _sources:
        if len(_sources) >= _CACHE_LIMIT:
            _sources.clear()
        # linecache also knows notebook cells and modules in zip files.
        _sources[filename] = _parse(linecache.getlines(filename, module_globals))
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

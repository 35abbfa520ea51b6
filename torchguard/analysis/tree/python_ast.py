"""Helpers for Python's own `ast` trees, used where mypy's lack bodies or cannot be unparsed."""

import ast
import warnings
from functools import lru_cache

Function = ast.FunctionDef | ast.AsyncFunctionDef


def parse_quietly(source: str | bytes) -> ast.Module:
    """`ast.parse`, without its warnings about the user's code."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def statement_on(source: str, span: tuple[int, int]) -> ast.stmt | None:
    """None unless these lines hold just one whole statement."""
    try:
        body = parse_quietly("\n".join(_lines(source)[span[0] - 1 : span[1]]).lstrip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return body[0] if len(body) == 1 else None


def last_name(node: ast.AST) -> str:
    """Of a variable, an attribute or an import; empty for anything else."""
    if isinstance(node, ast.alias):
        return node.name
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def bound_name(alias: ast.alias) -> str:
    """The variable that an import binds: ``a`` for ``import a.b``."""
    return alias.asname or alias.name.partition(".")[0]


def imported_from(module: str | None, level: int, importer: str, *, is_package: bool) -> str:
    """The absolute name of `module` in a ``from`` import with `level` leading dots."""
    parts = importer.split(".")
    kept = max(len(parts) - level + is_package, 0) if level else 0
    return ".".join([*parts[:kept], module or ""]).strip(".")


@lru_cache(maxsize=1)
def _lines(source: str) -> list[str]:
    return source.split("\n")

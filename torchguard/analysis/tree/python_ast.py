"""One statement in Python's own tree, which unlike mypy's can be written out again."""

import ast
import warnings
from functools import lru_cache


def statement_on(source: str, span: tuple[int, int]) -> ast.stmt | None:
    """None unless these lines hold just one whole statement."""
    text = "\n".join(_lines(source)[span[0] - 1 : span[1]]).lstrip()
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return body[0] if len(body) == 1 else None


@lru_cache(maxsize=1)
def _lines(source: str) -> list[str]:
    return source.split("\n")

"""Parses inline ``# torchguard: ignore[RULE]`` and ``# type: ignore[RULE]`` comments."""

import io
import re
import tokenize
from contextlib import suppress

from torchguard.model.rules.registry import RULES


def ignore_comment(tool: str = "torchguard") -> re.Pattern[str]:
    return re.compile(rf"#\s*{tool}:\s*ignore\b(?:\s*\[([^\]]*)\])?")


def inline_ignores(source: str, tool: str = "torchguard") -> dict[int, frozenset[str]]:
    """The rules that each line's comment silences; every rule where it names none."""
    comment = ignore_comment(tool)
    found: dict[int, frozenset[str]] = {}
    if not comment.search(source):
        return found
    # Only the tokenizer can tell a comment from the same text in a string.
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(source, newline=None).readline):
            if token.type == tokenize.COMMENT and (match := comment.search(token.string)):
                named = RULES if match[1] is None else match[1].replace(",", " ").split()
                found[token.start[0]] = frozenset(named)
    return found

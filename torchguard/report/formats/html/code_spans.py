"""Finds the code in a fix, which is a sentence, so that a page can set it as code."""

import re

_INNER = r"\((?:[^()]|\([^()]*\))*\)"
_ARGUMENTS = rf"\((?:[^()]|{_INNER})*\)"
_NAME = r"[A-Za-z_]\w*"
_LITERAL = r"(?:True|False|None|\d+)\b"
_CODE = re.compile(
    rf'(?<!\S)"((?:[^"(]|{_ARGUMENTS})+)"(?!\w)'
    rf"|\b((?:{_NAME}=)?{_NAME}(?:\.{_NAME}|{_ARGUMENTS})+(?: = {_LITERAL})?|{_NAME}={_LITERAL})"
)


def code_spans(sentence: str) -> list[tuple[str, bool]]:
    """Its pieces, each with whether it is code: what is quoted, a call, or a dotted name."""
    pieces = _CODE.split(sentence)
    return [(piece, number % 3 > 0) for number, piece in enumerate(pieces) if piece]

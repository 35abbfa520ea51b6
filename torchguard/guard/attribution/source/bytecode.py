"""Rough answers about seeding, for code whose source is gone or has been edited."""

import dis
from types import CodeType


def seeds_from_parameter(code: CodeType) -> bool:
    return code.co_argcount + code.co_kwonlyargcount > 0 and "manual_seed" in code.co_names


def seeds_more_than_once(code: CodeType) -> bool:
    return _mentions(code, frozenset({"manual_seed", "manual_seed_all"})) > 1


def _mentions(code: CodeType, names: frozenset[str]) -> int:
    return sum(
        isinstance(step.argval, str) and step.argval in names for step in dis.get_instructions(code)
    )

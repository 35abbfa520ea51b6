"""Rough answers for code whose source is gone or has been edited. Doubt favours the code."""

import dis
from types import CodeType

from torchguard.guard.attribution.source.restores import ScopePart
from torchguard.guard.attribution.source.spellings import Spellings
from torchguard.model import idioms


def role_in(code: CodeType, spellings: Spellings) -> ScopePart | None:
    mentions = _mentions(code, spellings.last_names)
    if code.co_name in idioms.CLOSERS:
        return ScopePart.CLOSES if mentions else None
    cleans_up = not idioms.CLEANUP_REGISTRARS.isdisjoint(code.co_names)
    if mentions and (code.co_name in idioms.RESTORING_METHODS or cleans_up):
        return ScopePart.OPENS
    if any(context.rpartition(".")[2] in code.co_names for context in spellings.contexts):
        return ScopePart.OPENS
    suspends = any(step.opname == "YIELD_VALUE" for step in dis.get_instructions(code))
    return ScopePart.OPENS if mentions > 1 and (code.co_exceptiontable or suspends) else None


def seeds_from_parameter(code: CodeType) -> bool:
    return code.co_argcount + code.co_kwonlyargcount > 0 and "manual_seed" in code.co_names


def seeds_more_than_once(code: CodeType) -> bool:
    return _mentions(code, frozenset({"manual_seed", "manual_seed_all"})) > 1


def _mentions(code: CodeType, names: frozenset[str]) -> int:
    return sum(
        isinstance(step.argval, str) and step.argval in names for step in dis.get_instructions(code)
    )

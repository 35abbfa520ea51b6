"""Rough answers for code whose source is gone or has been edited. Doubt favours the code."""

import dis
from types import CodeType

from torchguard.guard.attribution.source.restores import Role
from torchguard.guard.attribution.source.spellings import Subject
from torchguard.model import idioms


def role_in(code: CodeType, subject: Subject) -> Role | None:
    mentions = _mentions(code, subject.last_names)
    if code.co_name in idioms.CLOSERS:
        return Role.CLOSES if mentions else None
    cleans_up = not idioms.CLEANUP_REGISTRARS.isdisjoint(code.co_names)
    if mentions and (code.co_name in idioms.RESTORING_METHODS or cleans_up):
        return Role.OPENS
    if any(context.rpartition(".")[2] in code.co_names for context in subject.contexts):
        return Role.OPENS
    suspends = any(step.opname == "YIELD_VALUE" for step in dis.get_instructions(code))
    return Role.OPENS if mentions > 1 and (code.co_exceptiontable or suspends) else None


def seeds_from_parameter(code: CodeType) -> bool:
    return code.co_argcount + code.co_kwonlyargcount > 0 and "manual_seed" in code.co_names


def seeds_more_than_once(code: CodeType) -> bool:
    return _mentions(code, frozenset({"manual_seed", "manual_seed_all"})) > 1


def _mentions(code: CodeType, names: frozenset[str]) -> int:
    return sum(
        isinstance(step.argval, str) and step.argval in names for step in dis.get_instructions(code)
    )

"""`allow`: deliberate exceptions at run time."""

from contextvars import ContextVar

from torchguard.model.rules.registry import known_rules
from torchguard.model.undo import Scope, Undo

waived: ContextVar[frozenset[str]] = ContextVar("torchguard_waived", default=frozenset())


def allow(rule: str, /, *more: str) -> Scope:
    """Waive these rules in this thread or task. What they would have found goes on record."""
    rules = known_rules((rule, *more))

    def apply() -> Undo:
        before = waived.get()
        waived.set(before | rules)

        def undo() -> None:
            # A token would fail where a fixture opens and closes in different contexts.
            waived.set(before)

        return undo

    return Scope("allow", apply)

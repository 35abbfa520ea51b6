"""`torchguard.allow`: a context manager that waives named rules at run time."""

from contextvars import ContextVar

from torchguard.model.rules.registry import known_rules
from torchguard.process.lent_context import own_and_lent
from torchguard.process.undo import Scope, Undo

waived: ContextVar[frozenset[str]] = ContextVar("torchguard_waived", default=frozenset())
_open: ContextVar[tuple[frozenset[str], ...]] = ContextVar("torchguard_waivers", default=())


def allow(rule: str, /, *more: str) -> Scope:
    """Waive these rules in this thread or task. What they would have found goes on record."""
    rules = known_rules((rule, *more))

    def apply() -> Undo:
        _hold((*_open.get(), rules))
        return undo

    def undo() -> None:
        # No token: generators end in any order, and a fixture may end in another context.
        remaining = list(_open.get())
        if rules in remaining:
            remaining.remove(rules)
        _hold(tuple(remaining))

    return Scope("allow", apply)


def waived_rules() -> frozenset[str]:
    """Here, or around the call that began this backward pass."""
    return frozenset().union(*own_and_lent(waived))


def _hold(waivers: tuple[frozenset[str], ...]) -> None:
    _open.set(waivers)
    waived.set(frozenset().union(*waivers))

"""The static checks: one file a rule, named after it, with `check(module)` and optional `NEEDS`."""

from collections.abc import Callable, Iterable
from importlib import import_module

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.imports import with_parents
from torchguard.analysis.tree.prefilter import STATE_NAMES, last_words, may_change_state, shortest
from torchguard.model.rules.registry import RULES

UNUSED_IGNORE = "unused-ignore"  # It judges what the others found, so `check` runs it after them.
_FILES = {
    rule.id: import_module(f"{__name__}.{rule.id.replace('-', '_')}")
    for rule in RULES.values()
    if rule.static and rule.id != UNUSED_IGNORE
}
CHECKS: dict[str, Callable[[Module], Iterable[Hit]]] = {r: f.check for r, f in _FILES.items()}
NEEDS: dict[str, Needs] = {rule: getattr(file, "NEEDS", Needs()) for rule, file in _FILES.items()}

CALLS = {name for needs in NEEDS.values() for name in needs.calls}
HOLDERS = {name for needs in NEEDS.values() for name in needs.holders}
_NAMES = STATE_NAMES.union(CALLS, HOLDERS, *(needs.names for needs in NEEDS.values()))
WATCHED = frozenset(parent for name in _NAMES for parent in with_parents(name))
_WORDS = shortest(last_words(c for n in NEEDS.values() if not n.in_text for c in n.calls))
_TESTS = [may_change_state, *(needs.in_text for needs in NEEDS.values() if needs.in_text)]


def needs_function_bodies(source: str) -> bool:
    """Whether function bodies may hold a finding, other than through another module's alias."""
    return any(word in source for word in _WORDS) or any(test(source) for test in _TESTS)

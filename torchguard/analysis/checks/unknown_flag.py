"""Static check: an assignment to a torch flag that is misspelt, or does not exist."""

import re
from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.conditions import asks_for, conditions, probes_torch
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.names import source_expressions
from torchguard.analysis.tree.outline import Site
from torchguard.analysis.tree.prefilter import ATTRIBUTE_WORDS, FUNCTION_WORDS, appears_outside_with
from torchguard.analysis.tree.syntax import argument, as_code, last_name
from torchguard.model.idioms import CLOSERS
from torchguard.model.pytorch.misspellings import (
    HOLDERS,
    SETTERS,
    STRAY_WORDS,
    Misspelling,
    misspelling,
)
from torchguard.model.rules import advice

_CALLABLE_MAKERS = ("functools.", "unittest.mock.", "mock.")
_STRAYS = sorted({*STRAY_WORDS, "set_num_threads"} - ATTRIBUTE_WORDS - FUNCTION_WORDS)
_STRAY_ASSIGNMENT = re.compile(rf"\.({'|'.join(_STRAYS)})\s*=(?!=)")
NEEDS = Needs(
    holders=HOLDERS,
    names=SETTERS,
    in_text=lambda text: (
        appears_outside_with("backends", text) or bool(_STRAY_ASSIGNMENT.search(text))
    ),
)


def check(module: Module) -> Iterator[Hit]:
    for site, holder, name, value in _assignments(module):
        found, path = misspelling(holder, name), f"{holder}.{name}"
        if found is None or _is_guarded(site, name, found):
            continue
        if found.kind != "function" or not _replaces_function(module, site, path, value):
            yield Hit(site, advice.unknown_flag(path, found, as_code(value)))


def _assignments(module: Module) -> Iterator[tuple[Site, str, str, n.Expression | None]]:
    for store in module.outline.stores if module.outline.complete else ():
        yield store, module.name_of(store.node.expr, store), store.node.name, store.value
    for call, callee in module.callees.items():
        if callee == "builtins.setattr" and isinstance(name := argument(call.node, 1), n.StrExpr):
            yield call, module.name_of(call.node.args[0], call), name.value, argument(call.node, 2)


def _is_guarded(site: Site, name: str, found: Misspelling) -> bool:
    """Whether the code allows for a torch that lacks `name`. A function is in every torch."""
    if found.kind == "function":
        return False
    tests, scope = list(conditions(site)), site.context.scope
    if asks_for(name, tests, scope):
        return True
    return found.meant is None and (site.context.in_try or probes_torch(tests, scope))


def _replaces_function(module: Module, site: Site, path: str, value: n.Expression | None) -> bool:
    """Whether `value` is a function, a mock, or the original in a wrapper or on its way back."""
    if as_code(value) in ("True", "False") or isinstance(value, n.IntExpr | n.StrExpr):
        return False
    if site.closes_scope or site.function.name in CLOSERS:
        return True
    name = module.name_of(value, site)
    if name.startswith(_CALLABLE_MAKERS) or _is_function(module, name):
        return True
    if isinstance(value, n.CallExpr):
        handed = (module.name_of(item, site) for item in value.args)
        if any(_is_function(module, item) for item in handed):
            return True
    parts = source_expressions(value, site.context.scope)
    return any(
        isinstance(part, n.LambdaExpr)
        or "mock" in last_name(part).lower()
        or module.name_of(part, scope) == path
        for part, scope in parts
    )


def _is_function(module: Module, name: str) -> bool:
    lookup = module.lookup
    if name.endswith("()"):
        maker = name.removesuffix("()")
        made = facts.returns if (facts := lookup.function(maker)) else None
        return bool(lookup.function(f"{maker}.__call__") or (made and lookup.function(made)))
    is_torchs = name.startswith("torch") and any(w in name for w in ("seed", ".set_", ".use_"))
    return (
        is_torchs or name == "builtins.print" or bool(lookup.function(name) or lookup.class_(name))
    )

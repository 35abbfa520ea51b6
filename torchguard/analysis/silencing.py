"""The ways in which source code silences a finding."""

from collections.abc import Collection, Iterator, Mapping

from mypy import nodes as n

from torchguard.analysis.diagnostics import Diagnostic
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.outline import Namespace, Site
from torchguard.analysis.tree.prefilter import API_ALLOW


def silencing_line(diagnostic: Diagnostic, comments: Mapping[int, Collection[str]]) -> int | None:
    """The line of the statement whose comment names the rule, if there is one."""
    first, last = diagnostic.statement
    lines = (diagnostic.line, *range(first, last + 1))
    return next((line for line in lines if diagnostic.rule in comments.get(line, ())), None)


def allowed(module: Module, site: Site, rule: str, callers: tuple[Namespace, ...] = ()) -> bool:
    """Whether `site` runs only inside a ``torchguard.allow`` for `rule`."""
    for manager in _managers(site):
        if (
            isinstance(manager, n.CallExpr)
            and module.name_of(manager.callee, site) == API_ALLOW
            and any(not isinstance(name, n.StrExpr) or name.value == rule for name in manager.args)
        ):
            return True
    inside = (*callers, site.function)
    calls = [call for call in module.calls_of[site.function] if call.function not in inside]
    return bool(calls) and len(inside) < 8 and all(allowed(module, c, rule, inside) for c in calls)


def _managers(site: Site) -> Iterator[n.Expression]:
    yield from site.context.managers
    scope: Namespace | None = site.context.scope
    while scope:
        yield from scope.decorators
        scope = scope.parent

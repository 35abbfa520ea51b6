"""Whether an ignore comment or a ``with torchguard.allow(...)`` silences a static finding."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache

from mypy import nodes as n

from torchguard.analysis.diagnostics import Diagnostic
from torchguard.analysis.state.call_paths import OnEveryCallPath
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.outline import Namespace, Site
from torchguard.analysis.tree.prefilter import API_ALLOW


def silencing_line(diagnostic: Diagnostic, comments: Mapping[int, Collection[str]]) -> int | None:
    """The line of the statement whose comment names the rule, if there is one."""
    first, last = diagnostic.statement
    lines = (diagnostic.line, *range(first, last + 1))
    return next((line for line in lines if diagnostic.rule in comments.get(line, ())), None)


class AllowBlocks:
    """Where a module's code runs only inside a ``torchguard.allow``."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._by_callers = cache(self._judge_callers)

    def allows(self, site: Site, rule: str) -> bool:
        return self._is_inside(site, rule) or site.function in self._by_callers(rule)

    def _judge_callers(self, rule: str) -> OnEveryCallPath:
        calls_of = self._module.calls_of
        return OnEveryCallPath(calls_of.__getitem__, lambda call: self._is_inside(call, rule))

    def _is_inside(self, site: Site, rule: str) -> bool:
        return any(
            isinstance(manager, n.CallExpr)
            and self._module.name_of(manager.callee, site) == API_ALLOW
            and any(not isinstance(name, n.StrExpr) or name.value == rule for name in manager.args)
            for manager in _managers(site)
        )


def _managers(site: Site) -> Iterator[n.Expression]:
    yield from site.context.managers
    scope: Namespace | None = site.context.scope
    while scope:
        yield from scope.decorators
        scope = scope.parent

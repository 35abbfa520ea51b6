"""Finds the pytest fixtures around a test, from its class, module and conftest.py files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from mypy import nodes as n

from torchguard.analysis.project.fixture_summary import AUTOUSE, fixture_name
from torchguard.analysis.project.lookup import Lookup
from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.tree.outline import Namespace
from torchguard.analysis.tree.syntax import last_name, subexpressions
from torchguard.model.idioms import is_test_file


class Fixture(NamedTuple):
    name: str
    """Dotted."""
    lookup: Lookup
    """As the module that offers it sees the project."""
    is_automatic: bool

    def resets(self) -> Iterable[str]:
        """What it sets to a default or a saved value. That makes a scope only if it is autouse."""
        return self.lookup.resets(self.name) if self.is_automatic else ()


_Table = dict[str, list[Fixture]]


class Fixtures:
    def __init__(self, module: ResolvedModule) -> None:
        self._module = module
        self._of_class: dict[Namespace, _Table] = {}
        self._methods = cache(self._fixture_methods)

    def around(self, function: Namespace) -> list[Fixture]:
        if not (
            function.is_test_or_setup or fixture_name(function) or is_test_file(self._module.path)
        ):
            return []
        tables = [self._in_class(function.owner_class), *self._in_modules]
        found = [fixture for table in tables for fixture in table.get(AUTOUSE, ())]
        pending = [*self._asked_for(function), *(n for f in found for n in _requests(f))]
        seen = set()
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                # The nearest fixture of a name hides the others.
                nearest = next((table[name] for table in tables if name in table), [])
                found += nearest
                pending += (request for fixture in nearest for request in _requests(fixture))
        return found

    def _asked_for(self, function: Namespace) -> Iterator[str]:
        yield from function.parameters
        owner = function.owner_class
        marks = [b.value for b in self._module.outline.top.bindings.get("pytestmark", ())]
        for mark in (*function.decorators, *(owner.decorators if owner else ()), *marks):
            for part in subexpressions(mark) if isinstance(mark, n.Expression) else ():
                if isinstance(part, n.CallExpr) and last_name(part) == "usefixtures":
                    yield from (name.value for name in part.args if isinstance(name, n.StrExpr))

    def _in_class(self, owner: Namespace | None) -> _Table:
        if owner is None:
            return {}
        if owner not in self._of_class:
            lookup = self._module.lookup
            class_and_bases = lookup.class_and_bases(self._module.names.of_definition(owner))
            methods = (
                name for base in class_and_bases for name in self._methods(lookup.home(base))[base]
            )
            self._of_class[owner] = _table(lookup, methods)
        return self._of_class[owner]

    def _fixture_methods(self, home: str) -> dict[str, list[str]]:
        summary, methods = self._module.project.summary(home), defaultdict(list)
        for name, facts in summary.functions.items() if summary else ():
            if facts.fixture:
                methods[f"{home}.{name.rpartition('.')[0]}"].append(f"{home}.{name}")
        return methods

    @cached_property
    def _in_modules(self) -> list[_Table]:
        """Nearest first. A module offers the fixtures that it defines and those that it imports."""
        module, tables = self._module, []
        homes = [(module.project, module.outline.name)]
        homes += module.project.conftests(module.outline.name)
        for project, home in homes:
            lookup = Lookup(project, home)
            names: list[str] = []
            own = project.summary(home)
            for source in (home, *own.stars) if own else ():
                if summary := project.summary(source):
                    offered = (*summary.functions, *summary.aliases)
                    names += (lookup.resolve(f"{source}.{n}") for n in offered if "." not in n)
            tables.append(_table(lookup, names))
        return tables


def _table(lookup: Lookup, functions: Iterable[str]) -> _Table:
    table: _Table = {}
    for name in functions:
        if (facts := lookup.function(name)) and facts.fixture:
            key = facts.fixture[0]
            table.setdefault(key, []).append(Fixture(name, lookup, key == AUTOUSE))
    return table


def _requests(fixture: Fixture) -> tuple[str, ...]:
    facts = fixture.lookup.function(fixture.name)
    return facts.fixture[1:] if facts else ()

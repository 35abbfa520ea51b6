"""One module as the checks see it. Each answer is worked out when first asked for."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from mypy import nodes as n

from torchguard.analysis.project.graph import Project
from torchguard.analysis.project.lookup import Lookup
from torchguard.analysis.state.changes import SEEDERS, Change, find_changes
from torchguard.analysis.state.freezes import Freezes
from torchguard.analysis.state.ownership import Ownership
from torchguard.analysis.state.restores import Scopes
from torchguard.analysis.tree.names import Names
from torchguard.analysis.tree.outline import Call, Outline, Scope, Site
from torchguard.model.config import Config
from torchguard.model.pytorch.names import LIBRARY_SEEDING_HELPERS


class Module:
    def __init__(self, outline: Outline, project: Project, config: Config) -> None:
        self.outline = outline
        self.project = project
        self.config = config
        self.path = os.path.abspath(outline.tree.path)
        self.names = Names(outline)
        self.lookup = Lookup(project, outline.name)
        self.ownership = Ownership(self)
        self.scopes = Scopes(self)
        self.freezes = Freezes(self)

    def name_of(self, expr: n.Expression | None, at: Site | Scope) -> str:
        """The dotted name of `expr`, through any aliases; empty where it is unknown."""
        name = self.names.of(expr, at.context.scope if isinstance(at, Site) else at)
        return self.lookup.resolve(name) if name else ""

    @cached_property
    def callees(self) -> dict[Call, str]:
        calls = self.outline.calls if self.outline.complete else ()
        return {call: self.name_of(call.node.callee, call) for call in calls}

    @cached_property
    def changes(self) -> list[Change]:
        """In the order of the source."""
        found = find_changes(self) if self.outline.complete else ()
        return sorted(found, key=lambda change: (change.site.line, change.site.node.column))

    @cached_property
    def functions(self) -> dict[str, Scope]:
        """The functions and methods of this module, by dotted name."""
        scopes = self.outline.definitions
        return {self.names.of_definition(s): s for s in scopes if s.kind == "function"}

    @cached_property
    def calls_in(self) -> dict[Scope, list[Call]]:
        calls = defaultdict(list)
        for call in self.callees:
            calls[call.function].append(call)
        return calls

    @cached_property
    def calls_of(self) -> dict[Scope, list[Call]]:
        """Where each function of this module is called in it."""
        calls = defaultdict(list)
        for call, callee in self.callees.items():
            if callee in self.functions:
                calls[self.functions[callee]].append(call)
        return calls

    def run_by(self, calls: Iterable[Call]) -> set[Scope]:
        """The functions of this module that `calls` run, directly or not."""
        found, pending = set(), list(calls)
        while pending:
            function = self.functions.get(self.callees[pending.pop()])
            if function and function not in found:
                found.add(function)
                pending += self.calls_in[function]
        return found

    def seeds_from_argument(self, function: str) -> bool:
        """Whether `function` is a seeding helper, or torch's own seeding."""
        return any(map(self.is_seeder, self.lookup.acts(function, forwarded=True)))

    def is_seeder(self, function: str) -> bool:
        """Whether `function` is known, without reading it, to seed the CPU's global generator."""
        package, name = function.partition(".")[0], function.rpartition(".")[2]
        return function in SEEDERS or name in LIBRARY_SEEDING_HELPERS.get(package, ())

"""A module with its names resolved: its call graph, and where its imports lead."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from mypy import nodes as n

from torchguard.analysis.project.import_graph import Project
from torchguard.analysis.project.lookup import Lookup
from torchguard.analysis.tree.imports import with_parents
from torchguard.analysis.tree.names import Names
from torchguard.analysis.tree.outline import Call, Namespace, Outline, Site
from torchguard.analysis.tree.prefilter import API_SEED
from torchguard.model.config import Config
from torchguard.model.idioms import is_test_file
from torchguard.model.pytorch import names as known

SEEDERS = known.GLOBAL_SEEDERS | known.CPU_SEEDERS | {API_SEED}
_is_tests_folder = re.compile(r"(\w*_|unit)?tests|test|testing|tests_\w+|unittest").fullmatch


class ImportChain(NamedTuple):
    site: Site | None
    """None where a parent package starts it."""
    chain: list[str]
    """The modules that lead to the goal. A freeze ends in a part of torch, or in `FREEZE`."""


class ResolvedModule:
    def __init__(self, outline: Outline, project: Project, config: Config) -> None:
        self.outline = outline
        self.project = project
        self.config = config
        self.path = os.path.abspath(outline.tree.path)
        self._seeds: dict[str, bool] = {}
        self.names = Names(outline)
        self.lookup = Lookup(project, outline.name)

    def name_of(self, expr: n.Expression | None, at: Site | Namespace) -> str:
        """The dotted name of `expr`, through any aliases; empty where it is unknown."""
        name = self.names.of(expr, at.context.scope if isinstance(at, Site) else at)
        return self.lookup.resolve(name) if name else ""

    @cached_property
    def callees(self) -> dict[Call, str]:
        calls = self.outline.calls if self.outline.complete else ()
        return {call: self.name_of(call.node.callee, call) for call in calls}

    @cached_property
    def functions(self) -> dict[str, Namespace]:
        """The functions and methods of this module, by dotted name."""
        scopes = self.outline.definitions
        return {self.names.of_definition(s): s for s in scopes if s.kind == "function"}

    @cached_property
    def calls_in(self) -> dict[Namespace, list[Call]]:
        calls = defaultdict(list)
        for call in self.callees:
            calls[call.function].append(call)
        return calls

    @cached_property
    def calls_of(self) -> dict[Namespace, list[Call]]:
        """Where each function of this module is called in it."""
        calls = defaultdict(list)
        for call, callee in self.callees.items():
            if callee in self.functions:
                calls[self.functions[callee]].append(call)
        return calls

    def run_by(self, calls: Iterable[Call]) -> set[Namespace]:
        """The functions of this module that `calls` run, directly or not."""
        found, pending = set(), list(calls)
        while pending:
            function = self.functions.get(self.callees[pending.pop()])
            if function and function not in found:
                found.add(function)
                pending += self.calls_in[function]
        return found

    def imports_reaching(
        self, is_goal: Callable[[str], bool], *, on_import: bool = False
    ) -> Iterator[ImportChain]:
        """Each import of this module that leads to a goal, with the chain that it takes."""
        outline, project = self.outline, self.project
        summaries = filter(None, map(project.summary, project.all_imports(outline.name)))
        indirect = any(is_goal(name) for summary in summaries for name in summary.runs)
        parents = with_parents(outline.name)[:-1]
        for site in (None, *outline.imports):
            for first in site.modules if site else parents:
                if is_goal(first):
                    yield ImportChain(site, [first])
                    break
                if indirect and not (site and first in parents):
                    chain = project.import_chain(outline.name, first, is_goal, on_import=on_import)
                    if chain:
                        yield ImportChain(site, chain)
                        break

    def seeds_from_argument(self, function: str) -> bool:
        """Whether `function` is a seeding helper, or torch's own seeding."""
        if function not in self._seeds:
            actions = self.lookup.actions(function, forwarded=True)
            self._seeds[function] = any(map(self.is_seeder, actions))
        return self._seeds[function]

    @cached_property
    def is_test_code(self) -> bool:
        """Whether it is a test file, or lies in a folder of tests. Such a module may seed."""
        folder, top = os.path.dirname(self.path), os.path.join(self.config.root, "")
        # The names of the folders above the project say nothing about it.
        inside = folder[len(top) :] if self.path.startswith(top) else os.path.basename(folder)
        names = [*inside.split(os.sep), *self.outline.name.split(".")[:-1]]
        return is_test_file(self.path) or any(map(_is_tests_folder, names))

    def is_seeder(self, function: str) -> bool:
        """Whether `function` is known, without reading it, to seed the CPU's global generator."""
        package, name = function.partition(".")[0], function.rpartition(".")[2]
        return function in SEEDERS or name in known.LIBRARY_SEEDING_HELPERS.get(package, ())

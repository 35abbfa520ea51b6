"""The project's import graph: each module's summary, and what it imports at any depth."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from mypy import nodes as n
from mypy import types as t

from torchguard.analysis.project.summary import ModuleSummary
from torchguard.model.findings import Place


class LaunchedFunctions(NamedTuple):
    """The functions of a module that other modules launch. ``*`` stands for all public ones."""

    commands: list[str]
    children: list[str]


class Conftest(NamedTuple):
    """Ask about it through ``Lookup(*conftest)``: its imports may mean other files than ours."""

    project: "Project"
    """Under the plugin it holds this one module, so what the file imports is unknown."""
    module: str

    @property
    def summary(self) -> ModuleSummary | None:
        """None where the file cannot be parsed."""
        return self.project.summary(self.module)


class Project:
    """Remembers its answers: make a new one when a module that it has read changes."""

    def __init__(
        self,
        read_summary: Callable[[str], ModuleSummary | None],
        modules: Mapping[str, n.MypyFile],
        watched: frozenset[str],
    ) -> None:
        """`modules` has mypy's symbol tables, which answer for stubs: they have no summary."""
        self.modules = modules
        self.watched = watched
        """The dotted names that the checks look for. Resolving an alias stops at these."""
        self._read_summary = read_summary
        self._summaries: dict[str, ModuleSummary | None] = {}
        self._reach: dict[str, frozenset[str]] = {}
        self._shared: dict[frozenset[str], frozenset[str]] = {}
        self._visited: set[str] = set()
        self.alias_words: set[str] = set()
        """Other names under which the visited modules export something that the checks look for."""

    def summary(self, module: str) -> ModuleSummary | None:
        if module not in self._summaries:
            self._summaries[module] = self._read_summary(module)
        return self._summaries[module]

    def has_stub(self, module: str) -> bool:
        return module in self.modules

    def declared_hashing(self, module: str, path: str) -> str | None:
        """What a stub says about the hash of its class `path`."""
        table = self.modules.get(module) if not self.summary(module) else None
        return _declared_hashing(table, path) if table else None

    def suite_freeze(self, line: int) -> tuple[Place, ...]:
        """What freezes the flags before tests run this line. The plugin sees no other tests."""
        return ()

    def conftests(self, module: str) -> list[Conftest]:
        """The conftest.py files that cover `module`, which is being checked, nearest first."""
        return []

    def is_imported(self) -> bool:
        """Whether a file is known to import the module being checked. The plugin knows of none."""
        return False

    def launched(self, module: str) -> LaunchedFunctions:
        """For `module`, which is being checked."""
        return LaunchedFunctions([], [])

    def has_read(self, module: str) -> bool:
        return module in self._summaries

    def all_imports(self, module: str) -> frozenset[str]:
        """`module` and all that it imports, at any depth.

        Only these may inform a check, since only these are sure to be loaded in a warm run.
        """
        if module not in self._reach:
            found, pending = {module}, [module]
            while pending:
                summary = self.summary(pending.pop())
                for name in summary.uses if summary else ():
                    if name in found:
                        continue
                    if name in self._reach:
                        found |= self._reach[name]
                    elif self.summary(name) or self.has_stub(name):
                        found.add(name)
                        pending.append(name)
            # The members of a cycle share one set.
            reach = frozenset(found)
            self._reach[module] = self._shared.setdefault(reach, reach)
        return self._reach[module]

    def unvisited(self, module: str) -> Iterable[tuple[str, ModuleSummary]]:
        """`module` and its imports at any depth, less those that an earlier call yielded."""
        pending = [module]
        while pending:
            name = pending.pop()
            if name not in self._visited and (summary := self.summary(name)):
                self._visited.add(name)
                pending += summary.uses
                yield name, summary

    def import_chain(
        self, importer: str, first: str, is_goal: Callable[[str], bool], *, on_import: bool = False
    ) -> list[str] | None:
        """The shortest chain of imports from `first`, which `importer` imports, to a goal.

        `on_import`: leave out what a module in a cycle loads only after `importer` has run.
        """
        reach = self.all_imports(importer)
        chains, seen = [[first]], {importer, first}
        for chain in chains:
            module = chain[-1]
            if is_goal(module):
                return chain
            summary = self.summary(module) if module in reach and module != importer else None
            for name in summary.runs if summary else ():
                if on_import and name == importer:
                    break
                if name not in seen:
                    seen.add(name)
                    chains.append([*chain, name])
        return None


def _declared_hashing(module: n.MypyFile, path: str) -> str | None:
    """What the symbol table of a stub says about the hash of its class `path`."""
    node: n.SymbolNode | None = module
    for part in path.split("."):
        symbol = node.names.get(part) if isinstance(node, n.MypyFile | n.TypeInfo) else None
        node = symbol.node if symbol else None
    if not isinstance(node, n.TypeInfo) or node.is_protocol or node.fallback_to_any:
        return None
    for base in node.mro[:-1]:
        if symbol := base.names.get("__hash__"):
            cleared = isinstance(t.get_proper_type(symbol.type), t.NoneType)
            return "unhashable" if cleared else "hashable"
    return "inherited"

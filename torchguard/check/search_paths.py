"""The import graph under each ``sys.path``, and a log of each check's queries for the cache key.

A cached outcome is valid while its file, its settings and the answers to its queries are the same.
"""

from collections.abc import Callable, Iterable, Iterator, Set
from functools import cache
from typing import NamedTuple, cast

from torchguard.analysis.checks import WATCHED
from torchguard.analysis.project.import_graph import Conftest, LaunchedFunctions, Project
from torchguard.analysis.project.summary import ModuleSummary
from torchguard.analysis.run import alias_words
from torchguard.check import typeshed
from torchguard.check.cache import digest_of
from torchguard.check.module_names import ModuleLayout
from torchguard.check.outlines import ModuleFile, Outlines
from torchguard.model.findings import Place

# A question is one of these letters, followed by what it is about.
_SUMMARY, _IN_REACH, _ALL_IN_REACH, _SUITE, _CONFTESTS = "mrasc"

_IMPORTED, _LAUNCHED = "IL"


class SearchPathView(Project):
    """Two scripts may mean different files by ``utils``, so each search path has its own.

    It takes over from `outer`, the view without its first folder, all that the folder cannot
    change. A library is then explored once, however many folders of scripts import it.
    """

    def __init__(
        self,
        search_path: tuple[str, ...],
        outer: "SearchPathView | None",
        layout: ModuleLayout,
        outlines: Outlines,
    ) -> None:
        super().__init__(self._read, {}, WATCHED)
        self._outlines = outlines
        self._outer = outer
        self._own_names = layout.names_in(search_path[0])
        self._find = cache(lambda module: layout.find(module, search_path))
        self._inherited: set[str] = set()
        self._top_names = cache(self._top_names_used)
        self._offered: dict[str, set[str]] = {}
        self._words = cache(self._words_in)
        self._reach_digest = cache(self._digest_all)

    def path_of(self, module: str) -> str | None:
        outer = self._outer_for(module)
        return outer.path_of(module) if outer else self._find(module)

    def has_stub(self, module: str) -> bool:
        return typeshed.stub_file(module) is not None

    def words_in_reach(self, module: str) -> set[str]:
        """`alias_words` for `module` alone, so that the order of the files cannot matter."""
        return self._words(self.all_imports(module))

    def answer(self, question: str, around: "ProjectQuestions") -> object:
        kind, subject = question[0], question[1:]
        if kind == _SUMMARY:
            return self._summary_digest(subject)
        if kind == _IN_REACH:
            module, _, other = subject.partition("\0")
            return other in self.all_imports(module)
        if kind == _ALL_IN_REACH:
            return self._reach_digest(self.all_imports(subject))
        if kind == _IMPORTED:
            return around.is_imported()
        if kind == _LAUNCHED:
            return around.launched()
        if kind == _CONFTESTS:
            return [view._reach_digest(view.all_imports(name)) for view, name in around.conftests()]
        return repr(around.suite_freeze(int(subject)))

    def _read(self, module: str) -> ModuleSummary | None:
        path = self.path_of(module)
        summary = self._outlines.summary(ModuleFile(path, module)) if path else None
        for name in summary.uses if summary and module not in self._inherited else ():
            self._inherit(name)
        return summary

    def _outer_for(self, module: str) -> "SearchPathView | None":
        is_own = module.partition(".")[0] in self._own_names or module.startswith("/")
        return None if is_own else self._outer

    def _inherit(self, module: str) -> None:
        if module in self._reach or not self._outer_for(module) or not self.path_of(module):
            return
        home = self._home(module)
        if home is not self and home.summary(module):
            reach = self._reach[module] = home.all_imports(module)
            if module not in self._inherited:
                home.words_in_reach(module)
                self._offered |= {n: home._offered[n] for n in home._offered.keys() & reach}
                self._visited |= reach
                self._inherited |= reach

    def _home(self, module: str) -> "SearchPathView":
        """The outermost view in which `module` and all its imports mean the same as here."""
        if (outer := self._outer_for(module)) is None:
            return self
        home = outer._home(module)
        return (
            home if self._own_names.isdisjoint(home._top_names(home.all_imports(module))) else self
        )

    def _top_names_used(self, reach: frozenset[str]) -> set[str]:
        summaries = filter(None, map(self.summary, reach))
        return {name.partition(".")[0] for name in set().union(*(s.uses for s in summaries))}

    def _summary_digest(self, module: str) -> str | None:
        path = self.path_of(module)
        return path and self._outlines.summary_digest(ModuleFile(path, module))

    def _digest_all(self, reach: frozenset[str]) -> str:
        return digest_of([(name, self._summary_digest(name)) for name in sorted(reach)])

    def _words_in(self, reach: frozenset[str]) -> set[str]:
        for name in reach - self._visited:
            if (summary := self.summary(name)) and (words := {*alias_words(self, name, summary)}):
                self._offered[name] = words
        self._visited |= reach
        return {word for name in self._offered.keys() & reach for word in self._offered[name]}


class ProjectQuestions(NamedTuple):
    """What the rest of the project means to one file. Each is worked out only when asked for."""

    suite_freeze: Callable[[int], tuple[Place, ...]]
    conftests: Callable[[], list[tuple[SearchPathView, str]]]
    is_imported: Callable[[], bool]
    launched: Callable[[], LaunchedFunctions]


class RecordingProject(Project):
    """Forwards one check's questions to a view, and records them for the cache key."""

    def __init__(self, view: SearchPathView, module: str, around: ProjectQuestions) -> None:
        super().__init__(view.summary, {}, WATCHED)
        self._view = view
        self._around = around
        self._asked: set[str] = set()
        self.alias_words = view.words_in_reach(module)

    def questions(self) -> list[str]:
        """Without those that a question about all of a module's imports already covers."""
        wholes = [self._view.all_imports(q[1:]) for q in self._asked if q[0] == _ALL_IN_REACH]
        covered = {_SUMMARY + name for reach in wholes for name in reach}
        return sorted(self._asked - covered)

    def summary(self, module: str) -> ModuleSummary | None:
        self._asked.add(_SUMMARY + module)
        return self._view.summary(module)

    def all_imports(self, module: str) -> frozenset[str]:
        if module not in self._reach:
            watched = _RecordedImports(module, self._view.all_imports(module), self._asked)
            self._reach[module] = cast(frozenset[str], watched)
        return self._reach[module]

    def unvisited(self, module: str) -> Iterable[tuple[str, ModuleSummary]]:
        return ()

    def declared_hashing(self, module: str, path: str) -> str | None:
        return None if self.summary(module) else typeshed.declared_hashing(module, path)

    def suite_freeze(self, line: int) -> tuple[Place, ...]:
        self._asked.add(f"{_SUITE}{line}")
        return self._around.suite_freeze(line)

    def is_imported(self) -> bool:
        self._asked.add(_IMPORTED)
        return self._around.is_imported()

    def launched(self, module: str) -> LaunchedFunctions:
        self._asked.add(_LAUNCHED)
        return self._around.launched()

    def conftests(self, module: str) -> list[Conftest]:
        self._asked.add(_CONFTESTS)
        return [Conftest(*found) for found in self._around.conftests()]


class _RecordedImports(Set[str]):
    def __init__(self, module: str, reach: frozenset[str], asked: set[str]) -> None:
        self._module, self._reach, self._asked = module, reach, asked

    @classmethod
    def _from_iterable(cls, names: Iterable[str]) -> frozenset[str]:  # type: ignore[override]
        return frozenset(names)

    def __contains__(self, name: object) -> bool:
        self._asked.add(f"{_IN_REACH}{self._module}\0{name}")
        return name in self._reach

    def __iter__(self) -> Iterator[str]:
        self._asked.add(_ALL_IN_REACH + self._module)
        return iter(self._reach)

    def __len__(self) -> int:
        self._asked.add(_ALL_IN_REACH + self._module)
        return len(self._reach)

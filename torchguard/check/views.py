"""The project as a search path shows it, and a record of what one file's check asked of it.

A cached verdict holds while its file, its settings and the answers to its questions are the same.
"""

from collections.abc import Callable, Iterable, Iterator, Set
from functools import cache
from typing import cast

from torchguard.check import stdlib
from torchguard.check.cache import digest_of
from torchguard.check.naming import Layout
from torchguard.check.sources import Sources, Unit
from torchguard_mypy.analysis import alias_words
from torchguard_mypy.project import Project, SuiteFreeze
from torchguard_mypy.summary import Summary

# A question is one of these letters, followed by what it is about.
_SUMMARY, _IN_REACH, _ALL_IN_REACH, _SUITE = "mras"


class View(Project):
    """Two scripts may mean different files by ``utils``, so each search path has its own."""

    def __init__(self, search_path: tuple[str, ...], layout: Layout, sources: Sources) -> None:
        super().__init__(self._read, {})
        self._sources = sources
        self.path_of = cache(lambda module: layout.find(module, search_path))
        self._offered: dict[str, set[str]] = {}
        self._words = cache(self._words_in)
        self._reach_digest = cache(self._digest_all)

    def has_stub(self, module: str) -> bool:
        return stdlib.stub_file(module) is not None

    def words_in_reach(self, module: str) -> set[str]:
        """`alias_words` for `module` alone, so that the order of the files cannot matter."""
        return self._words(self.reach(module))

    def answer(self, question: str, suite_freeze: Callable[[], SuiteFreeze | None]) -> object:
        kind, subject = question[0], question[1:]
        if kind == _SUMMARY:
            return self._summary_digest(subject)
        if kind == _IN_REACH:
            module, _, other = subject.partition("\0")
            return other in self.reach(module)
        if kind == _ALL_IN_REACH:
            return self._reach_digest(self.reach(subject))
        return repr(suite_freeze())

    def _read(self, module: str) -> Summary | None:
        path = self.path_of(module)
        return self._sources.summary(Unit(path, module)) if path else None

    def _summary_digest(self, module: str) -> str | None:
        path = self.path_of(module)
        return path and self._sources.summary_digest(Unit(path, module))

    def _digest_all(self, reach: frozenset[str]) -> str:
        return digest_of([(name, self._summary_digest(name)) for name in sorted(reach)])

    def _words_in(self, reach: frozenset[str]) -> set[str]:
        for name in reach - self._surveyed:
            if (summary := self.summary(name)) and (words := {*alias_words(self, name, summary)}):
                self._offered[name] = words
        self._surveyed |= reach
        return {word for name in self._offered.keys() & reach for word in self._offered[name]}


class Inquiry(Project):
    """Passes each question of one check on to a view, and notes it."""

    def __init__(
        self, view: View, module: str, suite_freeze: Callable[[], SuiteFreeze | None]
    ) -> None:
        super().__init__(view.summary, {})
        self._view = view
        self._suite_freeze = suite_freeze
        self._asked: set[str] = set()
        self.alias_words = view.words_in_reach(module)

    def questions(self) -> list[str]:
        """Without those that a question about all the modules in reach already covers."""
        wholes = [self._view.reach(q[1:]) for q in self._asked if q[0] == _ALL_IN_REACH]
        covered = {_SUMMARY + name for reach in wholes for name in reach}
        return sorted(self._asked - covered)

    def summary(self, module: str) -> Summary | None:
        self._asked.add(_SUMMARY + module)
        return self._view.summary(module)

    def reach(self, module: str) -> frozenset[str]:
        if module not in self._reach:
            watched = _WatchedReach(module, self._view.reach(module), self._asked)
            self._reach[module] = cast(frozenset[str], watched)
        return self._reach[module]

    def unsurveyed(self, module: str) -> Iterable[tuple[str, Summary]]:
        return ()

    def declared_hashing(self, module: str, path: str) -> str | None:
        return None if self.summary(module) else stdlib.declared_hashing(module, path)

    def suite_freeze(self) -> SuiteFreeze | None:
        self._asked.add(_SUITE)
        return self._suite_freeze()


class _WatchedReach(Set[str]):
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

"""Hashes what a module's imports mean to the checks, so that mypy rechecks it when they change."""

import hashlib
from collections.abc import Set
from functools import lru_cache

from torchguard.analysis.checks import WATCHED
from torchguard.analysis.project.hashability import DATACLASS_DECORATORS
from torchguard.analysis.project.import_graph import Project
from torchguard.analysis.project.lookup import Lookup
from torchguard.analysis.project.mutable_state import MutableState
from torchguard.analysis.project.summary import ModuleSummary
from torchguard.analysis.state.changes import changed_by
from torchguard.analysis.tree.names import CONSTANT
from torchguard.analysis.tree.prefilter import ENFORCE, names_a_setter
from torchguard.model.pytorch.names import RNG_SCOPES

_SUMMED_UP = """actions class_ class_and_bases closing_actions follow function hashing home resolve
    split unhashable_class"""
_ASKED_AS_THEY_ARE = [
    question
    for name, question in vars(Lookup).items()
    if not name.startswith("_") and name not in _SUMMED_UP.split()
]
"""Every question that is not known to be covered, so that a new one cannot be forgotten."""


class ImportDigests:
    """Hashes all that a check can learn from a module's imports, at any depth.

    mypy rechecks only direct importers of a changed interface. With this digest in each
    interface, a change that can matter travels on, and any other edit stops where it used to.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._own: dict[str, int] = {}
        self._sums: dict[frozenset[str], int] = {}
        self._meanings: dict[tuple[str, str], tuple[object, ...]] = {}
        self._lookups: dict[str, Lookup] = {}
        self._sources: set[str] = set()
        """The modules that freeze the flags or enforce."""

    def of(self, module: str) -> str:
        project, reach = self._project, self._project.all_imports(module)
        if reach not in self._sums:
            new = {name: project.summary(name) for name in reach.difference(self._own)}
            self._sources.update(name for name, summary in new.items() if _is_source(summary))
            for name, summary in new.items():
                facts = self._facts(name, summary) if summary else None
                self._own[name] = _number(name, facts) if facts else 0
            self._sums[reach] = sum(map(self._own.__getitem__, reach))
        return f"{self._sums[reach]:x}"

    def _facts(self, module: str, summary: ModuleSummary) -> list[object]:
        if summary.installed:
            return [summary.to_json()]
        lookup = self._lookup(module)
        held = MutableState(lookup)
        facts: list[object] = []
        if not self._sources.isdisjoint(self._project.all_imports(module)):
            facts += [summary.path, summary.runs, summary.freeze_line]
        facts += [summary.stars] if summary.stars else []
        facts += [summary.options] if summary.options else []
        active = (short for short, function in summary.functions.items() if any(function))
        for short in (*summary.aliases, *active, *summary.classes):
            name = lookup.resolve(f"{module}.{short}")
            if name and any(meaning := self._meaning(name, lookup)):
                facts.append((short, meaning))
            # The arguments of a call decide what it holds, and a resolved name has lost them.
            if (not name or name.endswith("()")) and (kind := held.state_in(f"{module}.{short}")):
                facts.append((short, kind))
        facts += [
            (short, kind) for short in summary.parts if (kind := held.state_in(f"{module}.{short}"))
        ]
        return facts

    def _meaning(self, name: str, lookup: Lookup) -> tuple[object, ...]:
        """A re-exported name is worked out once, as its own module sees it."""
        home = lookup.home(name)
        if (meaning := self._meanings.get((home, name))) is None:
            like = (home, _result_alone(lookup, name) or name)
            meaning = self._meanings.get(like) or _meaning(self._lookup(home), name)
            self._meanings[home, name] = self._meanings[like] = meaning
        return meaning

    def _lookup(self, module: str) -> Lookup:
        if module not in self._lookups:
            self._lookups[module] = Lookup(self._project, module)
        return self._lookups[module]


def _is_source(summary: ModuleSummary | None) -> bool:
    return bool(summary and (summary.freeze_line or ENFORCE in summary.runs))


def _number(module: str, facts: list[object]) -> int:
    return int.from_bytes(hashlib.sha256(ascii((module, facts)).encode()).digest()[:16])


@lru_cache(maxsize=4096)
def _is_relevant(action: str) -> bool:
    return bool(
        names_a_setter(action) or changed_by([action]) or "()" in action or action in RNG_SCOPES
    )


def _relevant(actions: set[str]) -> list[str]:
    return sorted(filter(_is_relevant, actions))


def _result_alone(lookup: Lookup, name: str) -> str | None:
    """A shared key for the functions that are known only by one and the same return type."""
    summary, path = lookup.split(name)
    facts = summary.functions.get(path) if summary else None
    if not summary or not facts or any(facts[1:]) or f"{path}()" in summary.parts:
        return None
    if path in summary.classes or name.startswith(("torch.", "builtins.")) or _is_relevant(name):
        return None
    return f"-> {facts.returns}"


def _meaning(lookup: Lookup, name: str) -> tuple[object, ...]:
    """All that a check can learn about `name`."""
    answers = (question(lookup, name) for question in _ASKED_AS_THEY_ARE)
    plain = [sorted(answer) if isinstance(answer, Set) else answer for answer in answers]
    if name.endswith("()"):
        return (*plain, lookup.unhashable_class(name), name.removesuffix("()") in WATCHED and name)
    plain.append(MutableState(lookup).state_in(f"{name}()"))
    if lookup.class_(name):
        hashing, closing = lookup.hashing(name), _relevant(lookup.closing_actions(name))
        return (*plain, hashing.kind != "inherited" and hashing, closing)
    plain.append(lookup.unhashable_class(f"{name}()"))
    if lookup.function(name) is None:
        known = name in WATCHED or name in DATACLASS_DECORATORS or names_a_setter(name)
        return (*plain, name == CONSTANT, known and name)
    forwarded = lookup.actions(name, forwarded=True) - {name}
    return (
        *plain,
        *map(_relevant, (lookup.actions(name), forwarded, lookup.closing_actions(name))),
    )

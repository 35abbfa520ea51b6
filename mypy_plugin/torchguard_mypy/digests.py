"""Digests that tell mypy's cache when a finding may have changed."""

import hashlib

from torchguard.model.torch_names import STREAM_SCOPES
from torchguard_mypy.changes import changed_by
from torchguard_mypy.constants import CONSTANT
from torchguard_mypy.hashing import DATACLASS_DECORATORS
from torchguard_mypy.holdings import Holdings
from torchguard_mypy.lookup import Lookup
from torchguard_mypy.project import Project
from torchguard_mypy.summary import Summary
from torchguard_mypy.vocabulary import ENFORCE, WATCHED, sounds_relevant


class ReachDigests:
    """Sums up what the modules in reach of one can mean to a check.

    mypy rechecks only direct importers of a changed interface. With this digest in each
    interface, a change that can matter travels on, and any other edit stops where it used to.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._own: dict[str, int] = {}
        self._sums: dict[frozenset[str], int] = {}
        self._meanings: dict[tuple[str, str], tuple[object, ...]] = {}
        self._seen: set[str] = set()
        self._sources: set[str] = set()

    def of(self, module: str) -> str:
        project, reach = self._project, self._project.reach(module)
        if reach not in self._sums:
            for name in reach - self._own.keys():
                summary = project.summary(name)
                facts = self._facts(name, summary) if summary else None
                digest = hashlib.sha256(ascii((name, facts)).encode()).digest()
                self._own[name] = int.from_bytes(digest[:16]) if facts else 0
            self._sums[reach] = sum(map(self._own.__getitem__, reach))
        return f"{self._sums[reach]:x}"

    def _facts(self, module: str, summary: Summary) -> list[object]:
        if summary.installed:
            return [summary]
        lookup = Lookup(self._project, module)
        holdings = Holdings(lookup)
        facts: list[object] = []
        if self._leads_to_freeze_or_enforce(module):
            facts += [summary.path, summary.runs, summary.freeze_line]
        facts += [summary.stars] if summary.stars else []
        active = (short for short, function in summary.functions.items() if any(function))
        for short in (*summary.aliases, *active, *summary.classes):
            name = lookup.resolve(f"{module}.{short}")
            if name and any(meaning := self._meaning(name, lookup)):
                facts.append((short, meaning))
            # The arguments of a call decide what it holds, and a resolved name has lost them.
            if (not name or name.endswith("()")) and (
                kind := holdings.state_in(f"{module}.{short}")
            ):
                facts.append((short, kind))
        facts += [
            (short, kind)
            for short in summary.parts
            if (kind := holdings.state_in(f"{module}.{short}"))
        ]
        return facts

    def _meaning(self, name: str, lookup: Lookup) -> tuple[object, ...]:
        """A re-exported name is worked out once, as its own module sees it."""
        key = (lookup.home(name), name)
        if key not in self._meanings:
            self._meanings[key] = _meaning(Lookup(self._project, key[0]), name)
        return self._meanings[key]

    def _leads_to_freeze_or_enforce(self, module: str) -> bool:
        project, reach = self._project, self._project.reach(module)
        for name in reach - self._seen:
            summary = project.summary(name)
            if summary and (summary.freeze_line or ENFORCE in summary.runs):
                self._sources.add(name)
        self._seen |= reach
        return not self._sources.isdisjoint(reach)


def _meaning(lookup: Lookup, name: str) -> tuple[object, ...]:
    """All that a check can learn about `name`. A check that asks something new adds it here."""

    def relevant(acts: set[str]) -> list[str]:
        return sorted(
            a
            for a in acts
            if sounds_relevant(a) or changed_by([a]) or "()" in a or a in STREAM_SCOPES
        )

    if name.endswith("()"):
        return (lookup.unhashable_class(name), name.removesuffix("()") in WATCHED and name)
    held = Holdings(lookup).state_in(f"{name}()")
    if lookup.class_(name):
        hashing = lookup.hashing(name)
        return (
            hashing.kind != "inherited" and hashing,
            relevant(lookup.closing_acts(name)),
            held,
            lookup.drawer(name),
            lookup.is_test_case(name),
        )
    made = lookup.unhashable_class(f"{name}()")
    if lookup.function(name) is None:
        return (
            made,
            held,
            name == CONSTANT,
            (name in WATCHED or name in DATACLASS_DECORATORS or sounds_relevant(name)) and name,
        )
    return (
        made,
        held,
        relevant(lookup.acts(name)),
        relevant(lookup.acts(name, forwarded=True) - {name}),
        relevant(lookup.closing_acts(name)),
    )

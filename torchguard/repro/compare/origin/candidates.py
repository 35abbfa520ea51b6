"""The types of the search for an origin: pairs of events to follow, and candidates found."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from torchguard.repro.compare.watches import GraphEvent
from torchguard.repro.protocol.watch import RETURNED, Tag, WatchedSite

Digests: TypeAlias = tuple[str | None, str | None]


class EventPair(NamedTuple):
    """The same piece of work, in run A and in run B."""

    a: GraphEvent
    b: GraphEvent

    @property
    def is_line(self) -> bool:
        return self.a.kind == "line"

    @property
    def outputs(self) -> list[Digests]:
        """A function's returned value comes first."""
        labels = sorted(self.a.writes, key=lambda label: label != RETURNED)
        return [(self.a.writes[label], self.b.writes.get(label)) for label in labels]

    def inputs(self, label: str) -> Digests:
        a, b = (event.reads.get(label, (None,))[0] for event in self)
        return a, b

    @property
    def parents(self) -> "EventPair | None":
        return EventPair(self.a.parent, self.b.parent) if self.a.parent and self.b.parent else None


class Link(IntEnum):
    """How well it is known that one value came from another. A path is as weak as its weakest."""

    SEEN = 0
    AMONG_OTHERS = 1
    """It differs, and went into library code or a record out of which the value then came."""
    POSSIBLE = 2
    """It was used, but whether it differs or matters could not be seen."""


class Lead(NamedTuple):
    pair: EventPair
    link: Link
    wanted: Digests = (None, None)
    """The value that is being traced, if it is known."""
    until: EventPair | None = None
    """For a line: only what it did before these counts."""
    part: Digests = (None, None)
    """What was later taken out of the wanted value, which may be a record."""
    gives_seed: bool = False
    """It was reached from a generator's seed, by firm links alone."""
    carrier: str = ""
    """The tag of the first text or record on the way here. Time stamps travel in both."""


class Candidate(NamedTuple):
    """A place at which the search has ended."""

    reason: str
    """A key of the table of origins."""
    event: GraphEvent
    link: Link
    line: int = 0
    """In a statement of several lines."""
    beside: GraphEvent | None = None
    """Where it takes effect, or where the decision fell."""
    subject: str = ""
    side: str = ""
    """The run, if it happens in only one."""
    is_own_decision: bool = False
    """It, or the branch that led to it, read the same in both runs and yet came out otherwise."""
    gives_seed: bool = False
    carrier: str = ""


Found: TypeAlias = Iterator[Lead | Candidate]


def differ(a: str | None, b: str | None) -> bool:
    return a is not None and b is not None and a != b


def are_equal(a: str | None, b: str | None) -> bool:
    return a is not None and a == b and a[0] != Tag.PARTIAL


def differ_in_order(a: str | None, b: str | None) -> bool:
    members = str(a).partition(":")[0]
    return differ(a, b) and members[0] == Tag.SET and str(b).startswith(f"{members}:")


def users_site(event: GraphEvent) -> WatchedSite:
    """Where a library has no line of the user's above it, its own frame has to do."""
    found = next((e.site for e in (event, *event.callers()) if e.site.path), event.site)
    if not found.path and found.library:
        path, line, function = found.library[0]
        return found._replace(path=path, line=line, function=function)
    return found

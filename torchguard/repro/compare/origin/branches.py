"""Where the runs took different ways through the code."""

from collections.abc import Hashable, Iterator
from itertools import starmap

from torchguard.repro.compare.origin.candidates import (
    Candidate,
    EventPair,
    Found,
    Lead,
    Link,
    differ,
)
from torchguard.repro.compare.watches import GraphEvent, WatchedProcess
from torchguard.repro.protocol.watch import LOOP


def _forks(a: GraphEvent | None, b: GraphEvent | None, reader: EventPair) -> Found:
    for event, other, side in ((a, reader.b, "A"), (b, reader.a, "B")):
        if event and (fork := fork_before(event, other.process)):
            candidate = Candidate("lone line", event, Link.SEEN, beside=fork[0], side=side)
            yield from decided_by(fork, candidate)


def decided_by(fork: tuple[GraphEvent, GraphEvent], candidate: Candidate) -> Found:
    ours, theirs = fork
    inputs = ((read[0], theirs.reads.get(name, read)[0]) for name, read in ours.reads.items())
    yield candidate._replace(
        is_own_decision=not (LOOP in ours.reads or any(starmap(differ, inputs)))
    )
    yield Lead(EventPair(*(fork if candidate.side == "A" else fork[::-1])), candidate.link)


def other_ways(a: GraphEvent | None, b: GraphEvent | None, reader: EventPair) -> Found:
    """For a value that other code wrote in one run than in the other."""
    if forks := list(_forks(a, b, reader)):
        yield from forks
        return
    yield from _within_line(a, reader.b.process, "A")
    yield from _within_line(b, reader.a.process, "B")
    if a and b and a.kind != "line" and a.site.text == b.site.text:
        yield Candidate("other operation", a, Link.SEEN, beside=b)
        return
    for event, other, side in ((b, reader.a, "B"), (a, reader.b, "A")):
        line = event.parent if event and event.kind != "line" else event
        if event and line and line.key not in other.process.by_key:
            yield Candidate("lone line", event, Link.SEEN, side=side)
            return
    yield Candidate("unexplained", reader.a, Link.SEEN)


def _within_line(operation: GraphEvent | None, other: WatchedProcess, side: str) -> Found:
    """To a line that both runs ran with other operations: it, or a library, holds the branch."""
    if operation and operation.kind != "line" and (line := operation.parent):
        twin = counterpart_in(other, line)
        if twin and [e.key for e in line.children] != [e.key for e in twin.children]:
            pair = EventPair(line, twin) if side == "A" else EventPair(twin, line)
            yield Lead(pair, Link.AMONG_OTHERS if operation.site.library else Link.SEEN)


def other_turns(pair: EventPair) -> Found:
    """For the same code at different turns: to the loop or the branch that set them apart."""
    a, b = pair
    if a.turn == b.turn and (a.under and a.under.turn) == (b.under and b.under.turn):
        return
    yield from (each for each in _forks(a, b, pair) if isinstance(each, Lead))
    for ours, theirs in zip(_enclosing(a), _enclosing(b), strict=False):
        if ours.key != theirs.key or ours.turn == theirs.turn:
            return
        if LOOP in ours.reads or LOOP in theirs.reads:
            yield Lead(EventPair(ours, theirs), Link.SEEN)
            return


def fork_before(event: GraphEvent, other: WatchedProcess) -> tuple[GraphEvent, GraphEvent] | None:
    """The innermost branch around `event` that went another way in `other`, in both runs."""
    for above in _enclosing(event):
        counterpart = counterpart_in(other, above) if "branch" in above.signs else None
        if counterpart and _governed(above) != _governed(counterpart):
            return above, counterpart
    return None


def counterpart_in(other: WatchedProcess, event: GraphEvent) -> GraphEvent | None:
    """The nth time that this code ran is matched with the nth."""
    turns = other.by_key.get(event.key, [])
    return turns[event.turn] if event.turn < len(turns) else None


def paired(ours: list[GraphEvent], theirs: list[GraphEvent]) -> Iterator[EventPair]:
    waiting: dict[Hashable, list[GraphEvent]] = {}
    for event in reversed(theirs):
        waiting.setdefault(event.key, []).append(event)
    for event in ours:
        if waiting.get(event.key):
            yield EventPair(event, waiting[event.key].pop())


def _enclosing(event: GraphEvent) -> Iterator[GraphEvent]:
    while above := event.under or event.parent:
        yield (event := above)


def _governed(branch: GraphEvent) -> Hashable:
    """The statement that ran next in the same function."""
    for number in range(branch.number + 1, branch.number + 10_000):
        event = branch.process.known.get(number)
        if event and event.kind == "line" and event.parent is branch.parent:
            return event.key
    return None

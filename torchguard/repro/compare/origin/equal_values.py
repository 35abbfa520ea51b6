"""Finds the code that first computed a value, by its digest, where no variable leads there."""

from typing import TypeAlias

from torchguard.repro.compare.origin.branches import paired
from torchguard.repro.compare.origin.candidates import Digests, EventPair, Lead, Link, differ
from torchguard.repro.compare.watches import GraphEvent, WatchedProcess
from torchguard.repro.protocol.watch import Tag

_TRIED = 64
Runs: TypeAlias = tuple[list[WatchedProcess], list[WatchedProcess]]


def were_made_by_both(runs: Runs, digests: Digests) -> bool:
    """If each run made both values, what matters is who chose between them."""
    return all(
        any(theirs in process.by_value for process in processes)
        for processes, theirs in zip(runs, reversed(digests), strict=True)
    )


def maker_of(runs: Runs, digests: Digests, reader: EventPair) -> list[Lead]:
    """The first code that gave just these two values, in any process."""
    if not differ(*digests) or str(digests[0])[0] == Tag.COMMON:
        return []
    ours, theirs = (
        [
            event
            for process in processes
            if _are_kin(process, late.process)
            for event in process.by_value.get(str(digest), ())[:_TRIED]
            if event.kind != "empty" and (process is not late.process or _is_older(event, late))
        ]
        for processes, digest, late in zip(runs, digests, reader, strict=True)
    )
    makers = [
        pair
        for pair in paired(ours, theirs)
        if digests in pair.outputs
        and not _passes_on(pair, digests)
        and not were_made_by_both(([pair.a.process], [pair.b.process]), digests)
    ]
    # A line is numbered as it begins, and so before what it calls.
    inner = [t for t in makers if not any(other.a.parent is t.a for other in makers)]
    # A line that is handed a value by a library or another process seems to make it.
    inner.sort(key=lambda each: (each.is_line, each.a.process is reader.a.process))
    return [Lead(pair, Link.SEEN, digests) for pair in inner[:1]]


def _passes_on(pair: EventPair, digests: Digests) -> bool:
    return any(pair.inputs(label) == digests for label in pair.a.reads)


def _is_older(event: GraphEvent, reader: GraphEvent) -> bool:
    """A line that is still running has not written anything yet."""
    above: GraphEvent | None = reader
    while above and above is not event:
        above = above.parent
    return event.number < reader.number and above is None


def _are_kin(a: WatchedProcess, b: WatchedProcess) -> bool:
    return a is b or b in (a.parent, a.starter) or a in (b.parent, b.starter)

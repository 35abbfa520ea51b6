"""Which operation put a difference into a tensor's memory."""

from torchguard.repro.compare.origin.branches import other_ways
from torchguard.repro.compare.origin.candidates import (
    Candidate,
    Digests,
    EventPair,
    Found,
    Lead,
    Link,
    differ,
)
from torchguard.repro.compare.watches import GraphEvent
from torchguard.repro.protocol.watch import REST, Writer


def in_memory_of(reader: EventPair, ours: Writer, theirs: Writer, digests: Digests) -> Found:
    """The last operations that wrote something different into a tensor's memory."""
    while isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        a, b = reader.a.written_by(ours), reader.b.written_by(theirs)
        if a is None or b is None or not differ(*digests):
            return
        written = a.writes.get(ours[1]), b.writes.get(theirs[1])
        if a.kind == b.kind == "empty":
            if differ(*written):
                yield Candidate("memory", a, Link.SEEN, beside=reader.a)
            return
        sources = _before_copy(a, ours), _before_copy(b, theirs)
        if a.key != b.key and sources != (ours, theirs):
            # One run has merely copied it, as `contiguous` does for some layouts.
            ours, theirs = sources
            continue
        if differ(*written) or "race" in a.signs:
            if a.name == b.name and (a.key == b.key or not _has_counterpart(a, b)):
                yield Lead(EventPair(a, b), Link.SEEN)
            else:
                yield from other_ways(a, b, reader)
            return
        ours, theirs = (
            e.reads.get(f"{REST}{w[1]}", (None, None))[1] for e, w in ((a, ours), (b, theirs))
        )


def _before_copy(operation: GraphEvent, output: Writer) -> Writer:
    digest, writer, _ = operation.reads.get("self", (None, None, None))
    return writer if digest and digest == operation.writes.get("0") else output


def _has_counterpart(a: GraphEvent, b: GraphEvent) -> bool:
    """If neither has, they are one line that was edited."""
    return a.key in b.process.by_key or b.key in a.process.by_key

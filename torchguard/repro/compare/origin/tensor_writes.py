"""Which operation put a difference into a tensor's memory."""

from torchguard.repro.compare.origin.branches import other_ways
from torchguard.repro.compare.origin.candidates import (
    Candidate,
    Digests,
    EventPair,
    Found,
    Lead,
    Link,
    are_equal,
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
                is_idle = _may_be_leftovers(EventPair(a, b), reader)
                yield Lead(EventPair(a, b), Link.POSSIBLE if is_idle else Link.SEEN)
            else:
                yield from other_ways(a, b, reader)
            return
        ours, theirs = (
            e.reads.get(f"{REST}{w[1]}", (None, None))[1] for e, w in ((a, ours), (b, theirs))
        )


def _may_be_leftovers(writer: EventPair, reader: EventPair) -> bool:
    """A kernel's result is equal, what it kept for its backward pass is not, and that has a
    differing input from elsewhere too. Kernels leave such padding and scratch space unwritten.
    """
    if "backward" not in reader.a.signs or "backward" in writer.a.signs:
        return False
    return are_equal(writer.a.writes.get("0"), writer.b.writes.get("0")) and any(
        differ(*reader.inputs(label)) and reader.a.written_by(read[1]) is not writer.a
        for label, read in reader.a.reads.items()
    )


def _before_copy(operation: GraphEvent, output: Writer) -> Writer:
    digest, writer, _ = operation.reads.get("self", (None, None, None))
    return writer if digest and digest == operation.writes.get("0") else output


def _has_counterpart(a: GraphEvent, b: GraphEvent) -> bool:
    """If neither has, they are one line that was edited."""
    return a.key in b.process.by_key or b.key in a.process.by_key

"""Finds why a random generator's state differs between two runs: a seed, or an extra draw."""

from collections.abc import Hashable

from torchguard.repro.compare.origin.branches import decided_by, fork_before
from torchguard.repro.compare.origin.candidates import Candidate, EventPair, Found, Lead, Link
from torchguard.repro.compare.watches import GraphEvent
from torchguard.repro.protocol.watch import SEED, STATE


class DrawHistories:
    def __init__(self) -> None:
        self._explained: set[tuple[GraphEvent, GraphEvent]] = set()

    def explain(self, draw: EventPair, link: Link) -> Found:
        """For two draws that began from different states."""
        ours, theirs = _history(draw.a), _history(draw.b)
        if not (ours and theirs):
            return
        first = EventPair(ours[0], theirs[0])
        if first.a.kind == first.b.kind == "start" and _state(first.a) != _state(first.b):
            yield Candidate("unseeded", draw.a, link, subject=first.a.name)
        elif first not in self._explained:
            self._explained.add(first)
            if common := _from_common_state(ours, theirs):
                yield from _extra_draw(*common, draw, link, first.a.name)
            else:
                yield from _other_beginnings(first, draw, link)


def _history(draw: GraphEvent) -> list[GraphEvent]:
    """From the seed, or from the making of the generator, to just before `draw`."""
    history = [draw]
    while STATE in (last := history[-1]).reads:
        before = last.written_by(last.reads[STATE][1])
        if before is None or before.number >= last.number:
            return []
        history.append(before)
    return history[:0:-1]


def _state(event: GraphEvent) -> str | None:
    return event.writes.get(STATE)


def _from_common_state(
    ours: list[GraphEvent], theirs: list[GraphEvent]
) -> tuple[list[GraphEvent], list[GraphEvent]] | None:
    """One run may have restored a state that the other reached by drawing."""
    if not (_state(ours[0]) and _state(theirs[0])):
        return None
    if _state(theirs[0]) in (states := list(map(_state, ours))):
        return ours[states.index(_state(theirs[0])) + 1 :], theirs[1:]
    if _state(ours[0]) in (states := list(map(_state, theirs))):
        return ours[1:], theirs[states.index(_state(ours[0])) + 1 :]
    return None


def _other_beginnings(first: EventPair, draw: EventPair, link: Link) -> Found:
    a, b = first
    if a.key != b.key:
        # The later seed is the one that the other run lacks.
        lone = [
            (event, other, side)
            for event, other, side in ((a, b, "A"), (b, a, "B"))
            if event.kind == "seed" and (other.kind != "seed" or event.number > other.number)
        ]
        for event, other, side in lone[:1]:
            yield from _in_one_run(
                Candidate("lone seed", event, link, 0, draw.a, a.name, side), other
            )
    elif a.kind == "entropy":
        yield Candidate("made from entropy", a, link, beside=draw.a, subject=a.name)
    elif "entropy" in a.signs:
        yield Candidate("seeded from entropy", a, link, beside=draw.a, subject=a.name)
    elif a.kind == "seed":
        seeds = [event.reads.get(SEED, (None, None, None)) for event in first]
        setters = [
            event.written_by(seed[2]) or event for event, seed in zip(first, seeds, strict=True)
        ]
        # In a worker that was not forked, no line of the user's is above torch's seeding.
        if setters[0].site.path:
            yield Candidate("seed", setters[0], link, beside=draw.a, subject=a.name)
        yield Lead(EventPair(*setters), link, (seeds[0][0], seeds[1][0]), gives_seed=True)


def _extra_draw(
    ours: list[GraphEvent], theirs: list[GraphEvent], draw: EventPair, link: Link, name: str
) -> Found:
    ours, theirs = [*ours, draw.a], [*theirs, draw.b]
    keys = list(map(_with_callers, ours)), list(map(_with_callers, theirs))
    last = [{key: place for place, key in enumerate(each)} for each in keys]
    for place, pair in enumerate(map(EventPair, ours, theirs)):
        lacks = [last[1 - side].get(keys[side][place], -1) < place for side in (0, 1)]
        is_last = pair.a is draw.a or pair.b is draw.b
        if keys[0][place] == keys[1][place] or all(lacks):
            # The same code, or the same draw from a line that was edited.
            if _state(pair.a) == _state(pair.b) and not is_last:
                continue
            if not is_last:
                if pair.a.site.number:
                    yield Candidate("draw size", pair.a, link, beside=draw.a, subject=name)
                    yield Lead(pair, link)
                return
        side = lacks.index(True) if lacks.count(True) == 1 else int(len(theirs) > len(ours))
        candidate = Candidate("extra draw", pair[side], link, 0, draw[side], name, "AB"[side])
        yield from _in_one_run(candidate, pair[1 - side])
        return


def _in_one_run(candidate: Candidate, other: GraphEvent) -> Found:
    if (
        not candidate.event.site.number
    ):  # No hook saw it, so only the line that was running is known.
        candidate = candidate._replace(reason="unexplained")
    fork = fork_before(candidate.event, other.process)
    yield from decided_by(fork, candidate) if fork else (candidate,)


def _with_callers(event: GraphEvent) -> Hashable:
    return event.key, *(caller.key for caller in event.callers())

"""Why a generator stood elsewhere in one run than in the other."""

from collections.abc import Hashable

from torchguard.repro.compare.origin.branches import decided_by, fork_before
from torchguard.repro.compare.origin.leads import Clue, Found, Lead, Link, Twins
from torchguard.repro.compare.watches import Happening
from torchguard.repro.protocol.watch import SEED, STATE


class DrawHistories:
    def __init__(self) -> None:
        self._explained: set[tuple[Happening, Happening]] = set()

    def explain(self, draw: Twins, link: Link) -> Found:
        """For two draws that began from different states."""
        ours, theirs = _history(draw.a), _history(draw.b)
        if not (ours and theirs):
            return
        first = Twins(ours[0], theirs[0])
        if first.a.kind == first.b.kind == "start" and _state(first.a) != _state(first.b):
            yield Clue("unseeded", draw.a, link, subject=first.a.name)
        elif first not in self._explained:
            self._explained.add(first)
            if common := _from_common_state(ours, theirs):
                yield from _extra_draw(*common, draw, link, first.a.name)
            else:
                yield from _other_beginnings(first, draw, link)


def _history(draw: Happening) -> list[Happening]:
    """From the seed, or from the making of the generator, to just before `draw`."""
    history = [draw]
    while STATE in (last := history[-1]).reads:
        before = last.written_by(last.reads[STATE][1])
        if before is None or before.number >= last.number:
            return []
        history.append(before)
    return history[:0:-1]


def _state(event: Happening) -> str | None:
    return event.writes.get(STATE)


def _from_common_state(
    ours: list[Happening], theirs: list[Happening]
) -> tuple[list[Happening], list[Happening]] | None:
    """One run may have restored a state that the other reached by drawing."""
    if not (_state(ours[0]) and _state(theirs[0])):
        return None
    if _state(theirs[0]) in (states := list(map(_state, ours))):
        return ours[states.index(_state(theirs[0])) + 1 :], theirs[1:]
    if _state(ours[0]) in (states := list(map(_state, theirs))):
        return ours[1:], theirs[states.index(_state(ours[0])) + 1 :]
    return None


def _other_beginnings(first: Twins, draw: Twins, link: Link) -> Found:
    a, b = first
    if a.key != b.key:
        # The later seed is the one that the other run lacks.
        lone = [
            (event, other, side)
            for event, other, side in ((a, b, "A"), (b, a, "B"))
            if event.kind == "seed" and (other.kind != "seed" or event.number > other.number)
        ]
        for event, other, side in lone[:1]:
            yield from _in_one_run(Clue("lone seed", event, link, 0, draw.a, a.name, side), other)
    elif a.kind == "entropy":
        yield Clue("made from entropy", a, link, beside=draw.a, subject=a.name)
    elif "entropy" in a.signs:
        yield Clue("seeded from entropy", a, link, beside=draw.a, subject=a.name)
    elif a.kind == "seed":
        seeds = [event.reads.get(SEED, (None, None, None)) for event in first]
        setters = [
            event.written_by(seed[2]) or event for event, seed in zip(first, seeds, strict=True)
        ]
        # In a worker that was not forked, no line of the user's is above torch's seeding.
        if setters[0].site.path:
            yield Clue("seed", setters[0], link, beside=draw.a, subject=a.name)
        yield Lead(Twins(*setters), link, (seeds[0][0], seeds[1][0]))


def _extra_draw(
    ours: list[Happening], theirs: list[Happening], draw: Twins, link: Link, name: str
) -> Found:
    ours, theirs = [*ours, draw.a], [*theirs, draw.b]
    keys = list(map(_with_callers, ours)), list(map(_with_callers, theirs))
    last = [{key: place for place, key in enumerate(each)} for each in keys]
    for place, twins in enumerate(map(Twins, ours, theirs)):
        lacks = [last[1 - side].get(keys[side][place], -1) < place for side in (0, 1)]
        is_last = twins.a is draw.a or twins.b is draw.b
        if keys[0][place] == keys[1][place] or all(lacks):
            # The same code, or the same draw from a line that was edited.
            if _state(twins.a) == _state(twins.b) and not is_last:
                continue
            if not is_last:
                if twins.a.site.number:
                    yield Clue("draw size", twins.a, link, beside=draw.a, subject=name)
                    yield Lead(twins, link)
                return
        side = lacks.index(True) if lacks.count(True) == 1 else int(len(theirs) > len(ours))
        clue = Clue("extra draw", twins[side], link, 0, draw[side], name, "AB"[side])
        yield from _in_one_run(clue, twins[1 - side])
        return


def _in_one_run(clue: Clue, other: Happening) -> Found:
    if not clue.event.site.number:  # No hook saw it, so only the line that was running is known.
        clue = clue._replace(reason="unexplained")
    fork = fork_before(clue.event, other.process)
    yield from decided_by(fork, clue) if fork else (clue,)


def _with_callers(event: Happening) -> Hashable:
    return event.key, *(caller.key for caller in event.callers())

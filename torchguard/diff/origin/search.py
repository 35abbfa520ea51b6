"""Walks both runs' graphs backwards in step, along the values that differ.

The first operation that differs is often harmless. Only an ancestor of the result is looked at.
"""

from collections.abc import Iterator
from typing import Final

from torchguard.diff.origin.branches import other_turns, other_ways, paired
from torchguard.diff.origin.draws import DrawHistories
from torchguard.diff.origin.leads import (
    Clue,
    Digests,
    Found,
    Lead,
    Link,
    Reason,
    Twins,
    are_equal,
    differ,
    differ_in_order,
)
from torchguard.diff.origin.tensors import in_memory_of
from torchguard.model.watch import (
    ARGUMENTS,
    LOOP,
    PROCESS,
    REST,
    RETURNED,
    STATE,
    Tag,
)
from torchguard.records.watches import Happening, WatchedProcess

_SIGNS: Final = (
    "set", "listing", "clock", "entropy", "identity", "hash", "race", "memory", "file", "input",
)  # fmt: skip
_HANDED_OVER = 64
"""Of all that a long line has been handed, the newest so many are followed, and the oldest."""
_LEADS = 500_000
_INDICES = ("aten.randperm", "aten.randint", "aten.multinomial", "aten._local_scalar_dense")


class OriginSearch:
    def __init__(
        self, ours: list[WatchedProcess], theirs: list[WatchedProcess], *, is_resume: bool
    ) -> None:
        self._is_resume = is_resume
        self._processes = ours, theirs
        self._histories = DrawHistories()
        self._handed: dict[Twins, list[tuple[Twins, Link]]] = {}

    def clues(self, result: Twins) -> Iterator[list[Clue]]:
        """Those behind a result that differs: first what is reached by the firmest links."""
        waiting: dict[Link, list[Lead]] = {link: [] for link in Link}
        found: dict[Link, list[Clue]] = {link: [] for link in Link}
        waiting[Link.SEEN].append(Lead(result, Link.SEEN))
        seen: set[tuple[object, ...]] = set()
        for link in Link:
            while waiting[link] and len(seen) < _LEADS:
                lead = waiting[link].pop()
                key = (
                    (lead.twins, lead.wanted, lead.until) if _is_line(lead.twins) else (lead.twins,)
                )
                if key not in seen:
                    seen.add(key)
                    for each in self._follow(lead):
                        each = each._replace(link=max(each.link, link))
                        if isinstance(each, Lead):
                            waiting[each.link].append(each)
                        else:
                            found[each.link].append(each)
            yield found[link]

    def _follow(self, lead: Lead) -> Found:
        a, b = twins = lead.twins
        if a.kind == "line":
            yield from self._line(lead)
        elif a.kind == "seed":
            yield from self._by_value(lead.wanted, twins) or self._into_python(twins, lead.wanted)
        elif a.kind == "lift":
            yield from self._into_python(twins, (None, None))
        else:
            labels = [label for label in a.reads if differ(*_digests(twins, label))]
            for label in labels:
                if label == STATE:
                    yield from self._histories.explain(twins, Link.SEEN)
                    if not self._is_resume:
                        # Both runs may have made both draws, and used them in another order.
                        yield from other_turns(twins)
                elif label == ARGUMENTS:
                    yield from self._into_python(twins, (None, None))
                else:
                    yield from self._origin_of(twins, label)
            if a.reads.keys() != b.reads.keys():
                yield from self._into_python(twins, (None, None))
            elif not labels and a.kind == "operation":
                inputs = (label for label in a.reads if not label.startswith(REST))
                is_sure = all(are_equal(*_digests(twins, label)) for label in inputs)
                is_sure &= "race" not in a.signs and "0" in a.writes
                yield Clue("operation" if is_sure else "unexplained", a, Link.SEEN)
            elif a.kind != "result":
                yield Clue("unexplained", a, Link.SEEN)

    def _origin_of(self, reader: Twins, label: str) -> Found:
        """Of the value that both read under this name."""
        digests = _digests(reader, label)
        (_, ours, our_line), (_, theirs, their_line) = reader.a.reads[label], reader.b.reads[label]
        if in_memory := list(in_memory_of(reader, ours, theirs, digests)):
            yield from in_memory
            return
        made = self._by_value(digests, reader)
        lines = reader.a.written_by(our_line), reader.b.written_by(their_line)
        if differ_in_order(*digests):
            maker = made[0].twins.a if made else reader.a
            maker = maker if "set" in maker.signs else reader.a
            yield Clue("set", maker, Link.SEEN, maker.signs.get("set", 0), reader.a)
        elif made:
            yield from made
        elif lines[0] and lines[1] and lines[0].key == lines[1].key:
            yield Lead(Twins(lines[0], lines[1]), Link.SEEN, digests, reader)
            if reader.a.kind != "line":
                # Both runs may have made both views, and chosen between them later.
                yield from (
                    e._replace(link=Link.THROUGH_LIBRARY)
                    for e in self._into_python(reader, digests)
                )
        elif any(lines) and reader.a.kind == "line":
            for each in other_ways(*lines, reader) if differ(*digests) else ():
                is_draw = str(digests[0])[0] == Tag.GENERATOR
                if is_draw and isinstance(each, Clue) and each.reason == "lone line":
                    each = each._replace(reason="extra draw", subject=label, beside=reader.a)
                yield each
        elif reader.a.kind != "line":
            yield from self._into_python(reader, digests)

    def _by_value(self, digests: Digests, reader: Twins) -> list[Lead]:
        """The first code that gave just these two values, in any process."""
        if not differ(*digests) or str(digests[0])[0] == Tag.COMMON:
            return []
        ours, theirs = (
            [
                event
                for process in processes
                if _are_kin(process, late.process)
                for event in process.by_value.get(str(digest), ())[:_HANDED_OVER]
                if event.kind != "empty" and (process is not late.process or _is_older(event, late))
            ]
            for processes, digest, late in zip(self._processes, digests, reader, strict=True)
        )
        makers = [
            twins
            for twins in paired(ours, theirs)
            if digests in _outputs(twins)
            and not _passes_on(twins, digests)
            # If each run made both values, what matters is who chose between them.
            and not (
                digests[0] in twins.b.process.by_value and digests[1] in twins.a.process.by_value
            )
        ]
        # A line is numbered as it begins, and so before what it calls.
        inner = [t for t in makers if not any(other.a.parent is t.a for other in makers)]
        # A line that is handed a value by a library or another process seems to make it.
        inner.sort(key=lambda each: (_is_line(each), each.a.process is reader.a.process))
        return [Lead(twins, Link.SEEN, digests) for twins in inner[:1]]

    def _into_python(self, twins: Twins, wanted: Digests) -> Found:
        """To the line that was running."""
        if (parents := twins.parents) and parents.a.key == parents.b.key:
            yield Lead(parents, Link.SEEN, wanted, twins)
        elif parents:
            yield from other_ways(*parents, twins)
        if twins.a.kind != "result":
            yield Clue("unexplained", twins.a, Link.SEEN)

    def _line(self, lead: Lead) -> Found:
        a, b = twins = lead.twins
        handed = self._handed_to(lead)
        inputs = {label: _digests(twins, label) for label in a.reads if label in b.reads}
        if differ(*lead.wanted):
            # It only passed the value on.
            passed = [child for child, _ in handed if lead.wanted in _outputs(child)]
            labels = [label for label, digests in inputs.items() if digests == lead.wanted]
            if passed or labels:
                yield from self._origin_of(twins, labels[0]) if labels else ()
                yield from (Lead(child, Link.SEEN, lead.wanted) for child in passed[:1])
                return
        if differ(*lead.wanted) and lead.wanted in (outputs := _outputs(twins)):
            # What it merely stored beside the value has nothing to do with it.
            inputs = {
                label: digests
                for label, digests in inputs.items()
                if digests not in outputs or not differ(*digests)
            }
        is_explained = False
        for child, link in handed:
            if child.a.kind == "listing":
                is_order = differ_in_order(*_outputs(child)[0])
                if not (is_order and "sorts" in a.signs):
                    reason: Reason = "listing" if is_order else "other files"
                    yield Clue(reason, child.a, link)
            elif lead.link < Link.POSSIBLE or _is_for_python(child.a):
                yield Lead(child, link, _outputs(child)[0] if _is_line(child) else (None, None))
            is_explained |= link is Link.SEEN
        # What a function of the user's has returned says which of its arguments mattered.
        has_returned = any(_is_line(child) and link is Link.SEEN for child, link in handed)
        if LOOP in a.reads.keys() ^ b.reads.keys():
            # Only one is at its loop's first turn. The first turn reads what is looped over.
            first = (_first_turn(each) for each in twins)
            yield Lead(Twins(*first), Link.SEEN)
            if self._is_resume:
                yield from _restarted(lead)
        for label, digests in inputs.items():
            if not are_equal(*digests):
                link = Link.SEEN if label == LOOP else _strength(digests, has_returned)
                is_explained |= link is Link.SEEN and label != LOOP
                for each in self._origin_of(twins, label):
                    yield each._replace(link=max(each.link, link))
        gave_another = any(differ(*digests) for digests in _outputs(twins))
        for sign in _SIGNS:
            if sign in a.signs and not (sign == "listing" and "sorts" in a.signs):
                link = Link.POSSIBLE if is_explained else Link.SEEN
                has_decided = gave_another or "branch" in a.signs
                yield Clue(sign, a, link, a.signs[sign], is_own_decision=has_decided)
        if a.name == PROCESS and not handed:
            # A worker's seeds and indices come from the line that started its loader.
            lines = (_loader_lines(event.process.starter) for event in twins)
            yield from (Lead(line, Link.THROUGH_LIBRARY) for line in paired(*lines))
        if not self._is_resume:
            yield from other_turns(twins)
        if gave_another:
            yield Clue("unexplained", a, Link.SEEN)

    def _handed_to(self, lead: Lead) -> list[tuple[Twins, Link]]:
        """The differing values that the line got from what it called."""
        twins, until = lead.twins, lead.until
        if twins not in self._handed:
            children = ([each for each in line.children if _hands_over(each)] for line in twins)
            self._handed[twins] = [
                (child, Link.SEEN if _is_direct(child.a) else Link.THROUGH_LIBRARY)
                for child in paired(*children)
                if any(differ(*digests) for digests in _outputs(child))
            ]
        handed = self._handed[twins]
        if until and until.a.process is twins.a.process:
            # A draw that no hook saw is noticed only afterwards.
            handed = [
                (child, link)
                for child, link in handed
                if child.a.number < until.a.number
                or (child.a.kind == "draw" and not child.a.site.library)
            ]
        return handed[:_HANDED_OVER] + handed[_HANDED_OVER:][-_HANDED_OVER:]


def _restarted(loop: Lead) -> Found:
    # A value that the loop itself has not stored may be an index that it gave to a dataset.
    if differ(*loop.wanted) or any(differ(*digests) for digests in _outputs(loop.twins)):
        yield Clue("restart", loop.twins.a, Link.SEEN)


def _first_turn(loop: Happening) -> Happening:
    while LOOP in loop.reads and (before := loop.written_by(loop.reads[LOOP][2])):
        loop = before
    return loop


def _strength(digests: Digests, has_returned: bool) -> Link:
    if not differ(*digests) or has_returned or str(digests[0])[0] == Tag.PATH:
        return Link.POSSIBLE
    # Names of runs and the like differ, and are passed around a lot.
    return Link.THROUGH_LIBRARY if str(digests[0])[0] == Tag.TEXT else Link.SEEN


def _hands_over(event: Happening) -> bool:
    if event.kind == "line":
        return RETURNED in event.writes
    if event.kind == "operation":
        return not event.is_consumed and not event.signs.keys() & {"weights", "backward"}
    return event.kind in ("draw", "listing")


def _is_for_python(event: Happening) -> bool:
    """Other unused tensors are mostly weights that were drawn and then loaded over."""
    return event.kind != "operation" or event.name in _INDICES


def _is_direct(event: Happening) -> bool:
    is_own = not event.site.library and "indirect" not in event.signs
    return is_own and (event.kind == "line" or bool(event.site.number))


def _loader_lines(process: WatchedProcess | None) -> list[Happening]:
    lines = (
        event.parent
        for event in (process.events if process else ())
        if event.parent and any("DataLoaderIter" in name for *_, name in event.site.library)
    )
    return list(dict.fromkeys(lines))


def _digests(twins: Twins, label: str) -> Digests:
    a, b = (event.reads.get(label, (None,))[0] for event in twins)
    return a, b


def _outputs(twins: Twins) -> list[Digests]:
    labels = sorted(twins.a.writes, key=lambda label: label != RETURNED)
    return [(twins.a.writes[label], twins.b.writes.get(label)) for label in labels]


def _passes_on(twins: Twins, digests: Digests) -> bool:
    return any(_digests(twins, label) == digests for label in twins.a.reads)


def _is_older(event: Happening, reader: Happening) -> bool:
    """A line that is still running has not written anything yet."""
    above: Happening | None = reader
    while above and above is not event:
        above = above.parent
    return event.number < reader.number and above is None


def _are_kin(a: WatchedProcess, b: WatchedProcess) -> bool:
    return a is b or b in (a.parent, a.starter) or a in (b.parent, b.starter)


def _is_line(twins: Twins) -> bool:
    return twins.a.kind == "line"

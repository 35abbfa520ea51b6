"""Walks both runs' graphs backwards in step, along the values that differ.

The first operation that differs is often harmless. Only an ancestor of the result is looked at.
"""

from collections.abc import Iterator

from torchguard.repro.compare.origin.branches import other_turns, other_ways, paired
from torchguard.repro.compare.origin.candidates import (
    Candidate,
    Digests,
    EventPair,
    Found,
    Lead,
    Link,
    are_equal,
    differ,
    differ_in_order,
)
from torchguard.repro.compare.origin.draws import DrawHistories
from torchguard.repro.compare.origin.equal_values import maker_of, were_made_by_both
from torchguard.repro.compare.origin.fields import FieldLinks
from torchguard.repro.compare.origin.returned_values import (
    ReturnedValues,
    is_for_python,
    loader_lines,
)
from torchguard.repro.compare.origin.tensor_writes import in_memory_of
from torchguard.repro.compare.watches import GraphEvent, WatchedProcess
from torchguard.repro.protocol.origins import ORIGINS
from torchguard.repro.protocol.watch import (
    ARGUMENTS,
    LOOP,
    PROCESS,
    REST,
    STATE,
    Tag,
)

_LEADS = 500_000
_CARRIERS = (Tag.TEXT, Tag.RECORD, Tag.PARTIAL)


class OriginSearch:
    def __init__(
        self, ours: list[WatchedProcess], theirs: list[WatchedProcess], *, is_resume: bool
    ) -> None:
        self._is_resume = is_resume
        self._processes = ours, theirs
        self._histories = DrawHistories()
        self._returned = ReturnedValues()

    def candidates(self, result: EventPair) -> Iterator[list[Candidate]]:
        """Those behind a result that differs: first what is reached by the firmest links."""
        waiting: dict[Link, list[Lead]] = {link: [] for link in Link}
        found: dict[Link, list[Candidate]] = {link: [] for link in Link}
        waiting[Link.SEEN].append(Lead(result, Link.SEEN))
        seen: set[tuple[object, ...]] = set()
        for link in Link:
            while waiting[link] and len(seen) < _LEADS:
                lead = waiting[link].pop()
                key = lead._replace(link=link) if lead.pair.is_line else (lead.pair,)
                if key not in seen:
                    seen.add(key)
                    tag = str(lead.wanted[0])[0]
                    carrier = lead.carrier or (tag if tag in _CARRIERS else "")
                    for each in self._follow(lead):
                        gives_seed = each.link is Link.SEEN and (each.gives_seed or lead.gives_seed)
                        each = each._replace(
                            link=max(each.link, link), gives_seed=gives_seed, carrier=carrier
                        )
                        if isinstance(each, Lead):
                            waiting[each.link].append(each)
                        else:
                            found[each.link].append(each)
            yield found[link]

    def _follow(self, lead: Lead) -> Found:
        a, b = pair = lead.pair
        if a.kind == "line":
            yield from self._line(lead)
        elif a.kind == "seed":
            yield from maker_of(self._processes, lead.wanted, pair) or self._into_python(
                pair, lead.wanted
            )
        elif a.kind == "lift":
            made = a.writes.get("0"), b.writes.get("0")
            yield from _for_part(self._into_python(pair, (None, None)), made)
        else:
            labels = [label for label in a.reads if differ(*pair.inputs(label))]
            for label in labels:
                if label == STATE:
                    yield from self._histories.explain(pair, Link.SEEN)
                    if not self._is_resume:
                        # Both runs may have made both draws, and used them in another order.
                        yield from other_turns(pair)
                elif label == ARGUMENTS:
                    yield from self._into_python(pair, (None, None))
                else:
                    yield from self._origin_of(pair, label)
            if a.reads.keys() != b.reads.keys():
                yield from self._into_python(pair, (None, None))
            elif not labels and a.kind == "operation":
                inputs = (label for label in a.reads if not label.startswith(REST))
                is_sure = all(are_equal(*pair.inputs(label)) for label in inputs)
                is_sure &= "race" not in a.signs and "0" in a.writes
                reason = "autotuned" if "autotuned" in a.signs else "operation"
                yield Candidate(reason if is_sure else "unexplained", a, Link.SEEN)
            elif a.kind != "result":
                yield Candidate("unexplained", a, Link.SEEN)

    def _origin_of(self, reader: EventPair, label: str) -> Found:
        """Of the value that both read under this name."""
        digests = reader.inputs(label)
        (_, ours, our_line), (_, theirs, their_line) = reader.a.reads[label], reader.b.reads[label]
        if in_memory := list(in_memory_of(reader, ours, theirs, digests)):
            yield from in_memory
            if not were_made_by_both(self._processes, digests):
                return
        made = maker_of(self._processes, digests, reader)
        lines = reader.a.written_by(our_line), reader.b.written_by(their_line)
        if differ_in_order(*digests):
            maker = made[0].pair.a if made else reader.a
            maker = maker if "set" in maker.signs else reader.a
            yield Candidate("set", maker, Link.SEEN, maker.signs.get("set", 0), reader.a)
        elif made:
            yield from made
        elif lines[0] and lines[1] and lines[0].key == lines[1].key:
            writer = EventPair(lines[0], lines[1])
            if reader.a.process.slept_between(writer.a.number, reader.a.number):
                # Another line may have written it meanwhile.
                link = Link.SEEN if digests in writer.outputs else Link.POSSIBLE
                yield Lead(writer, link, digests, reader)
            else:
                yield Lead(writer, Link.SEEN, digests, reader)
            if reader.a.kind != "line":
                # Both runs may have made both views, and chosen between them later.
                yield from (
                    e._replace(link=Link.AMONG_OTHERS) for e in self._into_python(reader, digests)
                )
        elif any(lines) and reader.a.kind == "line":
            for each in other_ways(*lines, reader) if differ(*digests) else ():
                is_draw = str(digests[0])[0] == Tag.GENERATOR
                if is_draw and isinstance(each, Candidate) and each.reason == "lone line":
                    each = each._replace(reason="extra draw", subject=label, beside=reader.a)
                yield each
        elif reader.a.kind != "line":
            yield from self._into_python(reader, digests)

    def _into_python(self, pair: EventPair, wanted: Digests) -> Found:
        """To the line that was running."""
        if (parents := pair.parents) and parents.a.key == parents.b.key:
            yield Lead(parents, Link.SEEN, wanted, pair)
        elif parents:
            yield from other_ways(*parents, pair)
        if pair.a.kind != "result":
            yield Candidate("unexplained", pair.a, Link.SEEN)

    def _line(self, lead: Lead) -> Found:
        a, b = pair = lead.pair
        handed = self._returned.to(lead)
        inputs = {label: pair.inputs(label) for label in a.reads if label in b.reads}
        if differ(*lead.wanted):
            # It only passed the value on.
            passed = [child for child, _ in handed if lead.wanted in child.outputs]
            labels = [label for label, digests in inputs.items() if digests == lead.wanted]
            if passed or labels:
                for label in labels[:1]:
                    # If it was looked up under another key, that key matters too.
                    keys = (key for key in inputs if f"[{key}]" in label and differ(*inputs[key]))
                    for name in (label, *keys):
                        yield from _for_part(self._origin_of(pair, name), lead.part)
                yield from (
                    Lead(child, Link.SEEN, lead.wanted, part=lead.part) for child in passed[:1]
                )
                return
        elif differ(*lead.part) and (passed := [c for c, _ in handed if lead.part in c.outputs]):
            # A library has made a tensor of this very array.
            yield Lead(passed[-1], Link.SEEN, lead.part)
            return
        if differ(*lead.wanted) and lead.wanted in (outputs := pair.outputs):
            # What it merely stored beside the value has nothing to do with it.
            inputs = {
                label: digests
                for label, digests in inputs.items()
                if digests not in outputs or not differ(*digests) or _is_record(lead.wanted)
            }
        fields, part = FieldLinks(lead), lead.part if differ(*lead.part) else lead.wanted
        calls = fields.of_calls()
        handed = [] if calls is None else [(child, max(link, calls)) for child, link in handed]
        is_explained = False
        for child, link in handed:
            if child.a.kind == "listing":
                is_order = differ_in_order(*child.outputs[0])
                if not (is_order and "sorts" in a.signs):
                    reason = "listing" if is_order else "other files"
                    yield Candidate(reason, child.a, link)
            elif lead.link < Link.POSSIBLE or is_for_python(child.a):
                returned = child.outputs[0] if child.is_line else (None, None)
                firmness = Link.AMONG_OTHERS if _is_record(returned) else Link.SEEN
                yield Lead(child, max(link, firmness), returned, part=part)
            is_explained |= link is Link.SEEN
        # What a function of the user's has returned says which of its arguments mattered.
        has_returned = any(child.is_line and link is Link.SEEN for child, link in handed)
        if LOOP in a.reads.keys() ^ b.reads.keys():
            # Only one is at its loop's first turn. The first turn reads what is looped over.
            first = (_first_turn(each) for each in pair)
            yield Lead(EventPair(*first), Link.SEEN)
            if self._is_resume:
                yield from _restarted(lead)
        for label, digests in inputs.items():
            if not are_equal(*digests) and (used := fields.of_input(label)) is not None:
                link = Link.SEEN if label == LOOP else _strength(digests, has_returned)
                is_explained |= link is Link.SEEN and label != LOOP
                if _is_record(digests):
                    used = Link.AMONG_OTHERS
                for each in _for_part(self._origin_of(pair, label), part):
                    yield each._replace(link=max(each.link, link, used))
        gave_another = any(differ(*digests) for digests in pair.outputs)
        has_decided = gave_another or "branch" in a.signs
        for sign in (sign for sign in ORIGINS if sign in a.signs):
            used = fields.of_sign(sign)
            if used is not None and not (sign == "listing" and "sorts" in a.signs):
                link = Link.POSSIBLE if is_explained else used
                found = Candidate(sign, a, link, a.signs[sign], is_own_decision=has_decided)
                yield from self._load(found, pair, handed) if sign == "file" else (found,)
        if has_decided and not is_explained:
            made = (e for e in a.children if e.kind == "entropy" and not e.site.library)
            yield from (Candidate("made from entropy", e, Link.SEEN, subject=e.name) for e in made)
        if a.name == PROCESS and not handed:
            # A worker's seeds and indices come from the line that started its loader.
            lines = (loader_lines(event.process.starter) for event in pair)
            yield from (Lead(line, Link.AMONG_OTHERS) for line in paired(*lines))
        if not self._is_resume:
            yield from other_turns(pair)
        if gave_another:
            yield Candidate("unexplained", a, Link.SEEN)

    def _load(
        self, load: Candidate, pair: EventPair, handed: list[tuple[EventPair, Link]]
    ) -> Found:
        """If the path differs too, the origin may be whatever chose the file."""
        # An open file has no digest: its path is on the line that opened it.
        unread = (label for label, read in pair.a.reads.items() if read[0] is None)
        lines = (pair, *filter(None, (_writer_of(pair, label) for label in unread)))
        names = [(line, label) for line in lines for label in _other_names(line)]
        if names or any(child.a.kind != "operation" for child, _ in handed):
            load = load._replace(reason="other file")
        yield load
        link = max(load.link, Link.AMONG_OTHERS)
        for line, label in names:
            for each in self._origin_of(line, label):
                yield each._replace(link=max(each.link, link))
            # One line may have made the path, and another picked it from a listing.
            if picker := _writer_of(line, label):
                yield Lead(picker, link, line.inputs(label), line)


def _writer_of(reader: EventPair, label: str) -> EventPair | None:
    a, b = (each.written_by(each.reads.get(label, (None,) * 3)[2]) for each in reader)
    return EventPair(a, b) if a and b and a.key == b.key else None


def _other_names(line: EventPair) -> Iterator[str]:
    for label in line.a.reads:
        digests = line.inputs(label)
        if differ(*digests) and str(digests[0])[0] in (Tag.PATH, *_CARRIERS):
            yield label


def _for_part(found: Found, part: Digests) -> Found:
    return (each._replace(part=part) if isinstance(each, Lead) else each for each in found)


def _is_record(digests: Digests) -> bool:
    """A partial digest is of a container with objects in it, or of a very long one."""
    return str(digests[0])[0] in (Tag.RECORD, Tag.PARTIAL)


def _restarted(loop: Lead) -> Found:
    # A value that the loop itself has not stored may be an index that it gave to a dataset.
    if differ(*loop.wanted) or any(differ(*digests) for digests in loop.pair.outputs):
        yield Candidate("restart", loop.pair.a, Link.SEEN)


def _first_turn(loop: GraphEvent) -> GraphEvent:
    while LOOP in loop.reads and (before := loop.written_by(loop.reads[LOOP][2])):
        loop = before
    return loop


def _strength(digests: Digests, has_returned: bool) -> Link:
    if not differ(*digests) or has_returned or str(digests[0])[0] == Tag.PATH:
        return Link.POSSIBLE
    # Names of runs and the like differ, and are passed around a lot.
    return Link.AMONG_OTHERS if str(digests[0])[0] == Tag.TEXT else Link.SEEN

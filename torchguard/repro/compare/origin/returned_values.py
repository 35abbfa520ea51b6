"""The differing values that a source line got from the functions and operations that it called."""

from torchguard.repro.compare.origin.branches import paired
from torchguard.repro.compare.origin.candidates import EventPair, Lead, Link, differ
from torchguard.repro.compare.watches import GraphEvent, WatchedProcess
from torchguard.repro.protocol.watch import RETURNED

_HANDED_OVER = 64
"""Of all that a long line has been handed, the newest so many are followed, and the oldest."""
_INDICES = ("aten.randperm", "aten.randint", "aten.multinomial", "aten._local_scalar_dense")


class ReturnedValues:
    def __init__(self) -> None:
        self._handed: dict[EventPair, list[tuple[EventPair, Link]]] = {}

    def to(self, lead: Lead) -> list[tuple[EventPair, Link]]:
        """The differing values that the line got from what it called."""
        pair, until = lead.pair, lead.until
        if pair not in self._handed:
            children = ([each for each in line.children if _hands_over(each)] for line in pair)
            self._handed[pair] = [
                (child, Link.SEEN if _is_direct(child.a) else Link.AMONG_OTHERS)
                for child in paired(*children)
                if any(differ(*digests) for digests in child.outputs)
            ]
        handed = self._handed[pair]
        if until and until.a.process is pair.a.process:
            # A draw that no hook saw is noticed only afterwards.
            handed = [
                (child, link)
                for child, link in handed
                if child.a.number < until.a.number
                or (child.a.kind == "draw" and not child.a.site.library)
            ]
        return handed[:_HANDED_OVER] + handed[_HANDED_OVER:][-_HANDED_OVER:]


def _hands_over(event: GraphEvent) -> bool:
    if event.kind == "line":
        return RETURNED in event.writes
    if event.kind == "operation":
        return not event.is_consumed and not event.signs.keys() & {"weights", "backward"}
    return event.kind in ("draw", "listing")


def is_for_python(event: GraphEvent) -> bool:
    """Other unused tensors are mostly weights that were drawn and then loaded over."""
    return event.kind != "operation" or event.name in _INDICES


def _is_direct(event: GraphEvent) -> bool:
    is_own = not event.site.library and "indirect" not in event.signs
    return is_own and (event.kind == "line" or bool(event.site.number))


def loader_lines(process: WatchedProcess | None) -> list[GraphEvent]:
    lines = (
        event.parent
        for event in (process.events if process else ())
        if event.parent and any("DataLoaderIter" in name for *_, name in event.site.library)
    )
    return list(dict.fromkeys(lines))

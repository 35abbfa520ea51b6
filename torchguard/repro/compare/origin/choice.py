"""Which of the clues is the origin, and whether that is certain."""

from collections.abc import Iterator

from torchguard.repro.compare.origin.leads import Clue, Link, users_site
from torchguard.repro.protocol.origins import ORIGINS


def choose(levels: Iterator[list[Clue]], *, are_alike: bool) -> tuple[list[Clue], bool]:
    """The origin and any further ones, and True. Or the earliest thing known, and what may be."""
    known: list[Clue] = []
    possible: list[Clue] = []
    for link, found in zip(Link, levels, strict=True):
        # A variable that we do not record may have been set for one of them.
        are_alike &= not any(clue.reason == "input" and clue.is_own_decision for clue in found)
        explained = []
        for clue in (clue for clue in found if users_site(clue.event).path):
            is_consequence = ORIGINS[clue.reason].nature == "consequence"
            is_consequence &= are_alike and not clue.is_own_decision
            if clue.reason != "unexplained" and not is_consequence:
                explained.append(clue)
            elif link < Link.POSSIBLE and clue.reason != "input":
                known.append(clue)
        explained = _one_for_each_source(explained)
        if link is Link.SEEN and explained:
            first, *others = explained
            return [first, *(c for c in others if ORIGINS[c.reason].nature == "random")], True
        likely = [clue for clue in explained if _can_be_reached_by(link, clue)]
        rivals = [clue for clue in likely if _precedence(clue) == _precedence(likely[0])]
        if len(rivals) == 1 and not possible:
            return rivals, True
        possible += rivals
    return [*sorted(known, key=_time)[:1], *possible], False


def _can_be_reached_by(link: Link, clue: Clue) -> bool:
    """A clock differs in every run, and libraries keep generators for names and the like."""
    row = ORIGINS[clue.reason]
    if row.nature == "reading" or (clue.reason == "made from entropy" and clue.event.site.library):
        return link is Link.THROUGH_LIBRARY
    return row.nature == "random" or row.through_libraries


def _one_for_each_source(clues: list[Clue]) -> list[Clue]:
    """The likeliest first. All the draws from one unseeded generator are one mistake."""
    first: dict[object, Clue] = {}
    for clue in sorted(clues, key=lambda clue: (_precedence(clue), _time(clue))):
        site = users_site(clue.event)
        first.setdefault(clue.subject if clue.reason == "unseeded" else site[1:3], clue)
    return list(first.values())


def _precedence(clue: Clue) -> int:
    return 0 if ORIGINS[clue.reason].nature == "random" else list(ORIGINS).index(clue.reason)


def _time(clue: Clue) -> tuple[bool, int]:
    # A line is numbered as it begins, and one that calls all the rest says the least.
    return any(child.kind == "line" for child in clue.event.children), clue.event.number

"""Which of the candidates is the origin, and whether that is certain."""

from collections.abc import Iterator

from torchguard.repro.compare.origin.candidates import Candidate, Link, users_site
from torchguard.repro.protocol.origins import ORIGINS
from torchguard.repro.protocol.watch import Tag

_SOURCES = ("random", "reading")
"""The natures of what differs by itself."""


def choose(levels: Iterator[list[Candidate]], *, are_alike: bool) -> tuple[list[Candidate], bool]:
    """The origin and any further ones, and True. Or the candidates, the likeliest first."""
    known: list[Candidate] = []
    possible: list[Candidate] = []
    effects: list[Candidate] = []
    for link, found in zip(Link, levels, strict=True):
        # A variable that we do not record may have been set for one of them.
        are_alike &= not any(
            candidate.reason == "input" and candidate.is_own_decision for candidate in found
        )
        explained = []
        for candidate in (candidate for candidate in found if users_site(candidate.event).path):
            is_consequence = _nature(candidate) == "consequence"
            is_consequence &= are_alike and not candidate.is_own_decision
            if candidate.reason != "unexplained" and not is_consequence:
                explained.append(candidate)
            elif link < Link.POSSIBLE and candidate.reason != "input":
                known.append(candidate)
        explained = _one_for_each_source(explained)
        if link is Link.SEEN and explained:
            first, *others = explained
            if not _may_be_an_effect(first):
                return [first, *(c for c in others if _nature(c) == "random")], True
            effects = [first]
            continue
        if effects and effects[0].reason == "other file":
            # A scratch folder's name differs too, so the path may as well be harmless.
            choosers = [c for c in explained if _nature(c) == "random" or c.reason == "other files"]
            return [*choosers, *effects, *(c for c in explained if c not in choosers)], False
        likely = [candidate for candidate in explained if _can_be_reached_by(link, candidate)]
        sources = [candidate for candidate in likely if _nature(candidate) in _SOURCES]
        if effects and not sources:
            return effects, True
        rivals = sources or [c for c in likely if c.reason == likely[0].reason]
        # A clock differs in every run, so that it differs here too shows nothing.
        serious = [c for c in rivals if _nature(c) != "reading" or c.carrier != Tag.TEXT]
        if link is Link.AMONG_OTHERS and len(serious) == 1 and _nature(serious[0]) != "reading":
            return serious, True
        possible += rivals
        if effects:
            break
    likeliest = _one_for_each_source([c for c in possible if _nature(c) != "reading"])
    readings = [candidate for candidate in possible if _nature(candidate) == "reading"]
    if readings:
        known = [c for c in known if c.link is Link.SEEN or not c.carrier]
    earliest = effects or ([] if likeliest else sorted(known, key=_time)[:1])
    if earliest and readings and earliest[0].event is readings[0].event:
        earliest = []  # The reading says more than that a value differs.
    return [*likeliest, *earliest, *readings], False


def _nature(candidate: Candidate) -> str:
    """A reading that has become a seed is no time stamp."""
    nature = ORIGINS[candidate.reason].nature
    return "random" if nature == "reading" and candidate.gives_seed else nature


def _may_be_an_effect(candidate: Candidate) -> bool:
    """Of something that the search reaches only by a weaker link."""
    is_consequence = _nature(candidate) == "consequence" and not candidate.is_own_decision
    return is_consequence or candidate.reason in ("seed", "other file")


def _can_be_reached_by(link: Link, candidate: Candidate) -> bool:
    if _nature(candidate) == "reading":
        return link is Link.AMONG_OTHERS
    return _nature(candidate) == "random" or ORIGINS[candidate.reason].through_libraries


def _one_for_each_source(candidates: list[Candidate]) -> list[Candidate]:
    """The likeliest first. All the draws from one unseeded generator are one mistake."""
    first: dict[object, Candidate] = {}
    for candidate in sorted(
        candidates, key=lambda candidate: (_precedence(candidate), _time(candidate))
    ):
        site = users_site(candidate.event)
        first.setdefault(
            candidate.subject if candidate.reason == "unseeded" else site[1:3], candidate
        )
    return list(first.values())


def _precedence(candidate: Candidate) -> int:
    return 0 if _nature(candidate) == "random" else list(ORIGINS).index(candidate.reason)


def _time(candidate: Candidate) -> tuple[bool, int]:
    # A line is numbered as it begins, and one that calls all the rest says the least.
    return any(child.kind == "line" for child in candidate.event.children), candidate.event.number

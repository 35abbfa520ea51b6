"""Which of the candidates is the origin, and whether that is certain."""

from collections.abc import Iterator

from torchguard.repro.compare.origin.candidates import Candidate, Link, users_site
from torchguard.repro.protocol.origins import ORIGINS


def choose(levels: Iterator[list[Candidate]], *, are_alike: bool) -> tuple[list[Candidate], bool]:
    """The origin and any further ones, and True. Or the earliest thing known, and what may be."""
    known: list[Candidate] = []
    possible: list[Candidate] = []
    for link, found in zip(Link, levels, strict=True):
        # A variable that we do not record may have been set for one of them.
        are_alike &= not any(
            candidate.reason == "input" and candidate.is_own_decision for candidate in found
        )
        explained = []
        for candidate in (candidate for candidate in found if users_site(candidate.event).path):
            is_consequence = ORIGINS[candidate.reason].nature == "consequence"
            is_consequence &= are_alike and not candidate.is_own_decision
            if candidate.reason != "unexplained" and not is_consequence:
                explained.append(candidate)
            elif link < Link.POSSIBLE and candidate.reason != "input":
                known.append(candidate)
        explained = _one_for_each_source(explained)
        if link is Link.SEEN and explained:
            first, *others = explained
            return [first, *(c for c in others if ORIGINS[c.reason].nature == "random")], True
        likely = [candidate for candidate in explained if _can_be_reached_by(link, candidate)]
        rivals = [
            candidate for candidate in likely if _precedence(candidate) == _precedence(likely[0])
        ]
        if len(rivals) == 1 and not possible:
            return rivals, True
        possible += rivals
    return [*sorted(known, key=_time)[:1], *possible], False


def _can_be_reached_by(link: Link, candidate: Candidate) -> bool:
    """A clock differs in every run, and libraries keep generators for names and the like."""
    row = ORIGINS[candidate.reason]
    if row.nature == "reading" or (
        candidate.reason == "made from entropy" and candidate.event.site.library
    ):
        return link is Link.THROUGH_LIBRARY
    return row.nature == "random" or row.through_libraries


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
    return (
        0 if ORIGINS[candidate.reason].nature == "random" else list(ORIGINS).index(candidate.reason)
    )


def _time(candidate: Candidate) -> tuple[bool, int]:
    # A line is numbered as it begins, and one that calls all the rest says the least.
    return any(child.kind == "line" for child in candidate.event.children), candidate.event.number

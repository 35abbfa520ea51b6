"""Follows a differing value back through the close watches of two runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from torchguard.diff.origin.branches import paired
from torchguard.diff.origin.leads import Clue, Link, Reason, Twins, differ
from torchguard.diff.origin.search import OriginSearch
from torchguard.diff.origin.wording import describe, users_site
from torchguard.diff.result import Cause, Difference, SuspectPair
from torchguard.model.findings import Place
from torchguard.records.watches import WatchedProcess, read_watches

_REASONS: tuple[Reason, ...] = get_args(Reason)
_RANDOM_IN_THEMSELVES = _REASONS[: _REASONS.index("clock")]
_CAN_BE_INDIRECT = (*_RANDOM_IN_THEMSELVES, "extra draw", "draw size", "seed", "lone seed")
_READINGS = ("clock", "entropy", "identity", "hash", "race")
_RESULTS = ("loss", "outputs", "initial", "gradients", "parameters")


def find_cause(
    a_folder: str, b_folder: str, suspects: list[SuspectPair], differences: Sequence[Difference]
) -> Cause | None:
    """None if the close watch saw no difference, or left no record."""
    ours, theirs = read_watches(a_folder), read_watches(b_folder)
    earliest = None
    for suspect in suspects:
        if suspect.a not in ours or suspect.b not in theirs:
            continue
        is_resume = suspect.step_a != suspect.step_b
        for result in _results(ours[suspect.a], theirs[suspect.b], suspect):
            search = OriginSearch(list(ours.values()), list(theirs.values()), is_resume=is_resume)
            levels = search.clues(result)
            if not any(each.what in ("command", "arguments") for each in differences):
                levels = ([clue for clue in found if clue.reason != "input"] for found in levels)
            clues, is_certain = _choose(levels)
            causes = [
                describe(clue, differences, is_certain=is_certain, is_resume=is_resume)
                for clue in clues
            ]
            if causes and (is_certain or earliest is None):
                first, *others = causes
                also = [_mention(other, is_certain) for other in others[:3]]
                earliest = replace(first, related=(*first.related, *also))
                if is_certain:
                    return earliest
    return earliest


def _results(a: WatchedProcess, b: WatchedProcess, suspect: SuspectPair) -> Iterator[Twins]:
    """The first of each quantity that differs in the step."""
    for quantity in _RESULTS:
        ours, theirs = (
            [e for e in process.events if e.name == quantity and e.signs.get("step") == step]
            for process, step in ((a, suspect.step_a), (b, suspect.step_b))
        )
        for twins in paired(ours, theirs):
            reads = twins.b.reads
            if any(differ(v[0], reads[k][0]) for k, v in twins.a.reads.items() if k in reads):
                yield twins
                break


def _choose(levels: Iterator[list[Clue]]) -> tuple[list[Clue], bool]:
    """The origin and any further ones, and True. Or the earliest thing known, and what may be."""
    known: list[Clue] = []
    possible: list[Clue] = []
    for link, found in zip(Link, levels, strict=True):
        clues = [clue for clue in found if users_site(clue.event).path]
        known += [clue for clue in clues if clue.reason == "unexplained" and link < Link.POSSIBLE]
        explained = _one_for_each_source([c for c in clues if c.reason != "unexplained"])
        if link is Link.SEEN and explained:
            return [
                explained[0],
                *(c for c in explained[1:] if c.reason in _RANDOM_IN_THEMSELVES),
            ], True
        # Through a library, what was handed over is known to differ. Beyond that, even a clock
        # may be harmless: one differs in every run.
        allowed = _CAN_BE_INDIRECT + (_READINGS if link is Link.THROUGH_LIBRARY else ())
        likely = [clue for clue in explained if clue.reason in allowed]
        rivals = [clue for clue in likely if _precedence(clue) == _precedence(likely[0])]
        if len(rivals) == 1 and not possible:
            return rivals, True
        possible += rivals
    return [*sorted(known, key=_time)[:1], *possible] if known else possible, False


def _one_for_each_source(clues: list[Clue]) -> list[Clue]:
    """The likeliest first. All the draws from one unseeded generator are one mistake."""
    first: dict[object, Clue] = {}
    for clue in sorted(clues, key=lambda clue: (_precedence(clue), _time(clue))):
        site = users_site(clue.event)
        first.setdefault(clue.subject if clue.reason == "unseeded" else site[1:3], clue)
    return list(first.values())


def _precedence(clue: Clue) -> int:
    return 0 if clue.reason in _RANDOM_IN_THEMSELVES else _REASONS.index(clue.reason)


def _time(clue: Clue) -> tuple[bool, int]:
    # A line is numbered as it begins, and one that calls all the rest says the least.
    return any(child.kind == "line" for child in clue.event.children), clue.event.number


def _mention(cause: Cause, is_certain: bool) -> Place:
    return replace(cause.place, message=f"{'also' if is_certain else 'perhaps'}: {cause.message}")

"""Follows a differing value back through the close watches of two runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchguard.model.findings import Place
from torchguard.repro.compare.origin.branches import paired
from torchguard.repro.compare.origin.candidates import EventPair, differ
from torchguard.repro.compare.origin.choice import choose
from torchguard.repro.compare.origin.search import OriginSearch
from torchguard.repro.compare.origin.wording import NOT_CHOSEN, describe
from torchguard.repro.compare.result import Cause, Difference, DifferingProcesses
from torchguard.repro.compare.watches import WatchedProcess, read_watches
from torchguard.repro.protocol.trace import QUANTITIES

_RESULTS = ("loss", "outputs", *(q for q in QUANTITIES if q not in ("loss", "outputs")))


class LinesLost(Exception):
    """The close watch lost its trace function, so any line that it named could be wrong."""


def find_cause(
    a_folder: str,
    b_folder: str,
    suspects: list[DifferingProcesses],
    differences: Sequence[Difference],
) -> Cause | None:
    """None if the close watch saw no difference, or left no record. Raises LinesLost."""
    ours, theirs = read_watches(a_folder), read_watches(b_folder)
    earliest = None
    for suspect in suspects:
        if suspect.a not in ours or suspect.b not in theirs:
            continue
        is_resume = suspect.step_a != suspect.step_b
        for result in _results(ours[suspect.a], theirs[suspect.b], suspect):
            if any(event.process.lost_lines_before(event.number) for event in result):
                raise LinesLost
            search = OriginSearch(list(ours.values()), list(theirs.values()), is_resume=is_resume)
            are_alike = not is_resume and all(d.what in NOT_CHOSEN for d in differences)
            candidates, is_certain = choose(search.candidates(result), are_alike=are_alike)
            causes = [
                describe(candidate, differences, is_certain=is_certain, is_resume=is_resume)
                for candidate in candidates
            ]
            if causes and (is_certain or earliest is None):
                first, *others = causes
                also = [_mention(other, is_certain) for other in others[:3]]
                earliest = replace(first, related=(*first.related, *also))
                if is_certain:
                    return earliest
    return earliest


def _results(
    a: WatchedProcess, b: WatchedProcess, suspect: DifferingProcesses
) -> Iterator[EventPair]:
    """The first of each quantity that differs in the step."""
    for quantity in dict.fromkeys((*_RESULTS, *(e.name for e in a.events if e.kind == "result"))):
        ours, theirs = (
            [e for e in process.events if e.name == quantity and e.signs.get("step") == step]
            for process, step in ((a, suspect.step_a), (b, suspect.step_b))
        )
        for pair in paired(ours, theirs):
            reads = pair.b.reads
            if any(differ(v[0], reads[k][0]) for k, v in pair.a.reads.items() if k in reads):
                yield pair
                break


def _mention(cause: Cause, is_certain: bool) -> Place:
    return replace(cause.place, message=f"{'also' if is_certain else 'perhaps'}: {cause.message}")

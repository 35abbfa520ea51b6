"""Pairs each process of one run with its counterpart in the other."""

import math
import os
from dataclasses import dataclass, field

from torchguard.records.grouping import grouped
from torchguard.repro.compare.steps import ProcessPair
from torchguard.repro.compare.traces import ProcessTrace


@dataclass
class Pairing:
    pairs: list[ProcessPair] = field(default_factory=list)
    unknowns: list[str] = field(default_factory=list)
    """What was left without a partner."""


def pair_processes(a: list[ProcessTrace], b: list[ProcessTrace]) -> Pairing:
    """Both lists hold processes that have steps, in the order of their starts."""
    pairing, turn = Pairing(), turns(a) | turns(b)
    # A program on its own answers to the first rank of a job.
    alone = -1 if all(any(file.rank is not None for file in run) for run in (a, b)) else 0
    for group in grouped(a + b, lambda file: alone if file.rank is None else file.rank):
        ours, theirs = [f for f in group if f in a], [f for f in group if f in b]
        at_once = any(len({turn[file] for file in run}) < len(run) for run in (ours, theirs))
        pairs = _best_pairs(ours, theirs)
        for pair in pairs:
            if pair.first_difference and (
                why := _ambiguity(pair, at_once, len(ours) != len(theirs))
            ):
                pairing.unknowns.append(why)
            else:
                pairing.pairs.append(pair)
        paired = {file for pair in pairs for file in (pair.a, pair.b)}
        pairing.unknowns += [
            f"{file.name} has {file.unit} steps in run {'A' if file in a else 'B'} that no process"
            " of the other run matches"
            for file in group
            if file not in paired
        ]
    pairing.pairs.sort(key=lambda pair: (turn[pair.a], pair.a.rank or 0))
    return pairing


def turns(run: list[ProcessTrace]) -> dict[ProcessTrace, int]:
    """Numbers the programs that ran one after another. The ranks of a job share a number."""
    numbers, turn, busy_until = {}, 0, -math.inf
    ranks: set[int | None] = set()
    for file in run:
        is_further_rank = file.rank is not None and not ranks & {file.rank, None}
        if file.start >= busy_until and not is_further_rank:
            turn, ranks = turn + 1, set()
        numbers[file], busy_until = turn, max(busy_until, file.last_time)
        ranks.add(file.rank)
    return numbers


def arguments(file: ProcessTrace) -> tuple[str, ...]:
    """Less the script's folder, which differs between machines."""
    return (*map(os.path.basename, file.argv[:1]), *file.argv[1:])


def _best_pairs(ours: list[ProcessTrace], theirs: list[ProcessTrace]) -> list[ProcessPair]:
    """Siblings start in any order, so those that agree longest are paired first."""
    in_order = [ProcessPair(x, y) for x, y in zip(ours, theirs, strict=False) if x.unit == y.unit]
    if len(in_order) == len(ours) == len(theirs) and (
        len(ours) == 1 or all(_misfit(pair)[:4] == (False,) * 4 for pair in in_order)
    ):
        return in_order
    candidates = [ProcessPair(x, y) for x in ours for y in theirs if x.unit == y.unit]
    pairs, taken = [], set[ProcessTrace]()
    # The sort is stable, so the order of their starts decides the rest.
    for pair in sorted(candidates, key=_misfit):
        if taken.isdisjoint((pair.a, pair.b)):
            taken |= {pair.a, pair.b}
            pairs.append(pair)
    return pairs


def _misfit(pair: ProcessPair) -> tuple[bool, bool, bool, bool, int]:
    x, y = arguments(pair.a), arguments(pair.b)
    disagrees = pair.first_difference is not None or not pair.agreed
    return x != y, x[:1] != y[:1], disagrees, pair.a.count != pair.b.count, -pair.agreed


def _ambiguity(pair: ProcessPair, at_once: bool, is_uneven: bool) -> str:
    """Why two processes that differ may not have had the same work to do."""
    # The workers of a pool take whichever batch, or whichever training, comes next.
    if at_once and any(len(file.initials) != 1 for file in (pair.a, pair.b)):
        return (
            f"several processes of {pair.a.name} ran at once with no rank to tell them apart,"
            " and may have shared out their work differently"
        )
    if is_uneven and arguments(pair.a) != arguments(pair.b):
        return f"the runs have different programs, and none is known to match {pair.a.name}"
    return ""

"""The findings that no single process can see: `duplicate-stream` and `rank-split`."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations, islice
from typing import Literal, TypeAlias

from torchguard.model.findings import Advice, Finding, Occurrence
from torchguard.model.record import Drawn, Epoch, Frame, Located, Split
from torchguard.records.grouping import grouped
from torchguard.records.process_record import LoaderEvents, places

_Sharers: TypeAlias = Literal["workers", "epochs", "ranks"]
_Draw: TypeAlias = tuple[Epoch, Drawn]

_WHO: dict[_Sharers, str] = {
    "workers": "The workers of this loader start",
    "epochs": "Each epoch of this loader starts",
    "ranks": "The ranks start",
}
"""The gravest first."""
_RANK_SPLIT = Advice(
    "random_split gives the ranks different splits, so one trains on what another validates on",
    "Pass generator=torch.Generator().manual_seed(SEED), with the same seed on every rank",
)
_RANK_SHARDS = Advice(
    "This DistributedSampler has another seed on each rank, so the ranks' shares overlap"
    " and some examples are left out",
    "Pass the same seed on every rank: the sampler gives each its own share",
)


class AcrossProcesses:
    def __init__(self) -> None:
        self._epochs: dict[str, Epoch] = {}
        self._draws: list[Drawn] = []
        self._splits: list[Split] = []
        self._stacks: dict[str, list[Frame]] = {}

    def add(self, seen: LoaderEvents) -> None:
        located: list[Located] = [*seen.epochs, *seen.splits]
        for item in located:
            # Thousands of ranks have the same few stacks.
            item["stack"] = self._stacks.setdefault(repr(item["stack"]), item["stack"])
        self._epochs.update((epoch["epoch"], epoch) for epoch in seen.epochs)
        self._draws += seen.draws
        self._splits += (split for split in seen.splits if split["rank"] is not None)

    def findings(self) -> Iterator[Finding]:
        draws = [(self._epochs[s["epoch"]], s) for s in self._draws if s["epoch"] in self._epochs]
        for same_line in grouped(draws, lambda draw: _line(draw[0])):
            yield from islice(_duplicates(same_line), 1)
        alike = grouped(self._splits, lambda split: (_line(split), split["job"], split["data"]))
        differing = (split for splits in alike if _ranks_disagree(splits) for split in splits)
        for splits in grouped(differing, _line):
            origin = min(splits, key=lambda split: split["rank"] or 0)
            ranks = _numbers(split["rank"] for split in splits)
            words = _RANK_SHARDS if splits[0].get("sampler") else _RANK_SPLIT
            yield _finding("rank-split", words, origin, Occurrence(False, len(splits), ranks))


def _line(made: Located) -> tuple[str, int]:
    return made["path"], made["line"]


def _ranks_disagree(splits: list[Split]) -> bool:
    """One rank may have made more, as before a restart."""
    return _some_disjoint((split["rank"], split["parts"]) for split in splits)


def _duplicates(draws: list[_Draw]) -> Iterator[Finding]:
    """For the loaders of one line, the gravest kind first."""
    for sharers in _WHO:
        groups: dict[Hashable, list[_Draw]] = defaultdict(list)
        for epoch, drawn in draws:
            if (scope := _scope(sharers, epoch, drawn)) is not None:
                groups[scope, drawn["generator"], drawn["state"]].append((epoch, drawn))
        shared = [draw for group in groups.values() if _is_shared(sharers, group) for draw in group]
        if shared:
            epoch, drawn = min(shared, key=lambda d: (d[1]["generator"], d[0]["rank"] or 0))
            ranks = _numbers(epoch["rank"] for epoch, _ in shared)
            workers = _numbers(drawn["worker"] for _, drawn in shared)
            seen = Occurrence(False, len(shared), ranks, workers)
            yield _finding("duplicate-stream", _advice(sharers, drawn), epoch, seen)


def _advice(sharers: _Sharers, drawn: Drawn) -> Advice:
    if drawn["worker"] is None:
        fix = "Add the rank to its seed"
    elif drawn["held"]:
        fix = "Make it anew in a worker_init_fn, from torch.utils.data.get_worker_info().seed"
    else:
        fix = "Seed it from torch.initial_seed() in worker_init_fn, or leave the seeding to torch"
    if drawn["worker"] is not None and sharers == "ranks":
        fix += ", and give each rank its own seed"
    if sharers == "epochs":
        fix += "; seed the loader's own generator only once"
    start = f"{_WHO[sharers]} {drawn['generator']} from the same state"
    return Advice(f"{start}, so the same random numbers repeat", fix)


def _scope(sharers: _Sharers, epoch: Epoch, drawn: Drawn) -> str | None:
    """Within what the RNG states should all differ; None where this one may repeat."""
    if sharers == "workers":
        return epoch["epoch"]
    if not epoch["trains"]:
        return None
    if sharers == "epochs":
        return None if drawn["worker"] is None else epoch["series"]
    return None if epoch["rank"] is None or not drawn["items"] else epoch["job"]


def _is_shared(sharers: _Sharers, group: list[_Draw]) -> bool:
    if len(group) < 2:
        return False
    if sharers == "workers":
        return len({drawn["worker"] for _, drawn in group}) > 1
    if sharers == "epochs":
        return len({epoch["epoch"] for epoch, _ in group}) > 1
    # Ranks that are given the same items, as in tensor parallelism, need the same numbers.
    if not _some_disjoint((epoch["rank"], drawn["items"]) for epoch, drawn in group):
        return False
    # What follows from torch's own worker seeds is no worse than a default loader.
    is_own = all(s["held"] and (e["seed"] is None or not e["seeds_workers"]) for e, s in group)
    return is_own or _some_disjoint((epoch["rank"], epoch["seed"]) for epoch, _ in group)


def _some_disjoint(by_rank: Iterable[tuple[int | None, Hashable]]) -> bool:
    """Whether two ranks have no value in common."""
    distinct = {frozenset(v for _, v in own) for own in grouped(by_rank, lambda pair: pair[0])}
    return any(one.isdisjoint(other) for one, other in combinations(distinct, 2))


def _numbers(numbers: Iterable[int | None]) -> tuple[int, ...]:
    return tuple(sorted({number for number in numbers if number is not None}))


def _finding(rule: str, words: Advice, at: Located, seen: Occurrence) -> Finding:
    seen = replace(seen, stack=places(at["stack"]))
    return Finding(
        rule, words.message, at["path"], at["line"], words.fix, at["source"], occurrence=seen
    )

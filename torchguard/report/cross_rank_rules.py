"""The findings that no single process can see: `duplicate-stream` and `rank-split`."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations, islice
from typing import Literal, TypeAlias

from torchguard.model.findings import Advice, Finding, Occurrence
from torchguard.records.grouping import grouped
from torchguard.records.loader_events import EpochSeen, LoaderEvents, MadeAt, SplitSeen, StreamSeen

_Sharers: TypeAlias = Literal["workers", "epochs", "ranks"]
_Draw: TypeAlias = tuple[EpochSeen, StreamSeen]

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
        self._epochs: dict[str, EpochSeen] = {}
        self._streams: list[StreamSeen] = []
        self._splits: list[SplitSeen] = []
        self._origins: dict[MadeAt, MadeAt] = {}

    def add(self, seen: LoaderEvents) -> None:
        located: list[EpochSeen | SplitSeen] = [*seen.epochs, *seen.splits]
        for item in located:
            # Thousands of ranks have the same few stacks.
            item.origin = self._origins.setdefault(item.origin, item.origin)
        self._epochs.update((epoch.name, epoch) for epoch in seen.epochs)
        self._streams += (stream for stream in seen.streams if not stream.undone)
        self._splits += seen.splits

    def findings(self) -> Iterator[Finding]:
        draws = [(self._epochs[s.epoch], s) for s in self._streams if s.epoch in self._epochs]
        for same_line in grouped(draws, lambda draw: _line(draw[0])):
            yield from islice(_duplicates(same_line), 1)
        alike = grouped(self._splits, lambda split: (_line(split), split.job, split.data))
        differing = (split for splits in alike if _ranks_disagree(splits) for split in splits)
        for splits in grouped(differing, _line):
            origin = min(splits, key=lambda split: split.rank).origin
            ranks = _numbers(split.rank for split in splits)
            words = _RANK_SHARDS if splits[0].sampler else _RANK_SPLIT
            yield _finding("rank-split", words, origin, Occurrence(False, len(splits), ranks))


def _line(made: EpochSeen | SplitSeen) -> tuple[str, int]:
    return made.origin.path, made.origin.line


def _ranks_disagree(splits: list[SplitSeen]) -> bool:
    """One rank may have made more, as before a restart."""
    return _some_disjoint((split.rank, split.parts) for split in splits)


def _duplicates(draws: list[_Draw]) -> Iterator[Finding]:
    """For the loaders of one line, the gravest kind first."""
    for sharers in _WHO:
        groups: dict[Hashable, list[_Draw]] = defaultdict(list)
        for epoch, stream in draws:
            if (scope := _scope(sharers, epoch, stream)) is not None:
                groups[scope, stream.generator, stream.state].append((epoch, stream))
        shared = [draw for group in groups.values() if _is_shared(sharers, group) for draw in group]
        if shared:
            epoch, stream = min(shared, key=lambda d: (d[1].generator, d[0].rank or 0))
            ranks = _numbers(epoch.rank for epoch, _ in shared)
            workers = _numbers(stream.worker for _, stream in shared)
            seen = Occurrence(False, len(shared), ranks, workers)
            yield _finding("duplicate-stream", _stream_advice(sharers, stream), epoch.origin, seen)


def _stream_advice(sharers: _Sharers, stream: StreamSeen) -> Advice:
    if stream.worker is None:
        fix = "Add the rank to its seed"
    elif stream.held:
        fix = "Make it anew in a worker_init_fn, from torch.utils.data.get_worker_info().seed"
    else:
        fix = "Seed it from torch.initial_seed() in worker_init_fn, or leave the seeding to torch"
    if stream.worker is not None and sharers == "ranks":
        fix += ", and give each rank its own seed"
    if sharers == "epochs":
        fix += "; seed the loader's own generator only once"
    start = f"{_WHO[sharers]} {stream.generator} from the same state"
    return Advice(f"{start}, so the same random numbers repeat", fix)


def _scope(sharers: _Sharers, epoch: EpochSeen, stream: StreamSeen) -> str | None:
    """Within what the streams should all differ; None where this one may repeat."""
    if sharers == "workers":
        return epoch.name
    if not epoch.trains or epoch.undone:
        return None
    if sharers == "epochs":
        return None if stream.worker is None else epoch.series
    return None if epoch.rank is None or not stream.items else epoch.job


def _is_shared(sharers: _Sharers, group: list[_Draw]) -> bool:
    if len(group) < 2:
        return False
    if sharers == "workers":
        return len({stream.worker for _, stream in group}) > 1
    if sharers == "epochs":
        return len({epoch.name for epoch, _ in group}) > 1
    # Ranks that are given the same items, as in tensor parallelism, need the same numbers.
    if not _some_disjoint((epoch.rank, stream.items) for epoch, stream in group):
        return False
    # What follows from torch's own worker seeds is no worse than a default loader.
    is_own = all(s.held and (e.seed is None or not e.seeds_workers) for e, s in group)
    return is_own or _some_disjoint((epoch.rank, epoch.seed) for epoch, _ in group)


def _some_disjoint(by_rank: Iterable[tuple[int | None, Hashable]]) -> bool:
    """Whether two ranks have no value in common."""
    distinct = {frozenset(v for _, v in own) for own in grouped(by_rank, lambda pair: pair[0])}
    return any(one.isdisjoint(other) for one, other in combinations(distinct, 2))


def _numbers(numbers: Iterable[int | None]) -> tuple[int, ...]:
    return tuple(sorted({number for number in numbers if number is not None}))


def _finding(rule: str, words: Advice, at: MadeAt, seen: Occurrence) -> Finding:
    seen = replace(seen, stack=at.stack)
    return Finding(rule, words.message, at.path, at.line, words.fix, at.source, occurrence=seen)

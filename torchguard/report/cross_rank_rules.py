"""The findings that no single process can see: `duplicate-stream` and `rank-split`."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import combinations

from torchguard.model.findings import Advice, Finding, Occurrence
from torchguard.model.rules import loader_advice
from torchguard.model.rules.loader_advice import Sharers
from torchguard.records.loader_events import Epoch, Observations, Origin, Split, Stream


class AcrossProcesses:
    def __init__(self) -> None:
        self._epochs: dict[str, Epoch] = {}
        self._streams: list[Stream] = []
        self._splits: list[Split] = []
        self._origins: dict[Origin, Origin] = {}

    def add(self, seen: Observations) -> None:
        located: list[Epoch | Split] = [*seen.epochs, *seen.splits]
        for item in located:
            # Thousands of ranks have the same few stacks.
            item.origin = self._origins.setdefault(item.origin, item.origin)
        self._epochs.update((epoch.name, epoch) for epoch in seen.epochs)
        self._streams += (stream for stream in seen.streams if not stream.undone)
        self._splits += seen.splits

    def findings(self) -> Iterator[Finding]:
        yield from self._duplicate_streams()
        yield from self._rank_splits()

    def _duplicate_streams(self) -> Iterator[Finding]:
        by_place: dict[tuple[str, int], list[tuple[Epoch, Stream]]] = defaultdict(list)
        for stream in self._streams:
            if epoch := self._epochs.get(stream.epoch):
                by_place[epoch.origin.path, epoch.origin.line].append((epoch, stream))
        for draws in by_place.values():
            if finding := next(_duplicates(draws), None):
                yield finding

    def _rank_splits(self) -> Iterator[Finding]:
        groups: dict[Hashable, list[Split]] = defaultdict(list)
        for split in self._splits:
            groups[split.origin.path, split.origin.line, split.job, split.data].append(split)
        differing: dict[tuple[str, int], list[Split]] = defaultdict(list)
        for splits in filter(_ranks_disagree, groups.values()):
            differing[splits[0].origin.path, splits[0].origin.line] += splits
        for splits in differing.values():
            origin = min(splits, key=lambda split: split.rank).origin
            ranks = _numbers(split.rank for split in splits)
            yield _finding("rank-split", loader_advice.rank_split(), origin, len(splits), ranks)


def _ranks_disagree(splits: list[Split]) -> bool:
    """Two ranks have no split in common. One may have made more, as before a restart."""
    by_rank: dict[int, set[str]] = defaultdict(set)
    for split in splits:
        by_rank[split.rank].add(split.parts)
    return _some_disjoint(by_rank.values())


def _duplicates(draws: list[tuple[Epoch, Stream]]) -> Iterator[Finding]:
    """For the loaders of one line, the gravest kind first."""
    sharers: Sharers
    for sharers in ("workers", "epochs", "ranks"):
        groups: dict[Hashable, list[tuple[Epoch, Stream]]] = defaultdict(list)
        for epoch, stream in draws:
            if (scope := _scope(sharers, epoch, stream)) is not None:
                groups[scope, stream.generator, stream.state].append((epoch, stream))
        shared = [draw for group in groups.values() if _is_shared(sharers, group) for draw in group]
        if shared:
            epoch, stream = min(shared, key=lambda d: (d[1].generator, d[0].rank or 0))
            words = loader_advice.duplicate_stream(
                sharers, stream.generator, held=stream.held, in_worker=stream.worker is not None
            )
            ranks = _numbers(epoch.rank for epoch, _ in shared)
            workers = _numbers(stream.worker for _, stream in shared)
            yield _finding("duplicate-stream", words, epoch.origin, len(shared), ranks, workers)


def _scope(sharers: Sharers, epoch: Epoch, stream: Stream) -> str | None:
    """Within what the streams should all differ; None where this one may repeat."""
    if sharers == "workers":
        return epoch.name
    if not epoch.trains or epoch.undone:
        return None
    if sharers == "epochs":
        return None if stream.worker is None else epoch.series
    return None if epoch.rank is None or not stream.items else epoch.job


def _is_shared(sharers: Sharers, group: list[tuple[Epoch, Stream]]) -> bool:
    if len(group) < 2:
        return False
    if sharers == "workers":
        return len({stream.worker for _, stream in group}) > 1
    if sharers == "epochs":
        return len({epoch.name for epoch, _ in group}) > 1
    # Ranks that are given the same items, as in tensor parallelism, need the same numbers.
    items: dict[int | None, set[str]] = defaultdict(set)
    for epoch, stream in group:
        items[epoch.rank].add(stream.items)
    # What follows from torch's own worker seeds is no worse than a default loader.
    seeds: dict[int | None, set[int | None]] = defaultdict(set)
    for epoch, _ in group:
        seeds[epoch.rank].add(epoch.seed)
    is_own = all(s.held and (e.seed is None or not e.seeds_workers) for e, s in group)
    return _some_disjoint(items.values()) and (is_own or _some_disjoint(seeds.values()))


def _some_disjoint(sets: Iterable[Iterable[Hashable]]) -> bool:
    distinct = set(map(frozenset, sets))
    return any(one.isdisjoint(other) for one, other in combinations(distinct, 2))


def _numbers(numbers: Iterable[int | None]) -> tuple[int, ...]:
    return tuple(sorted({number for number in numbers if number is not None}))


def _finding(
    rule: str,
    words: Advice,
    origin: Origin,
    count: int,
    ranks: tuple[int, ...],
    workers: tuple[int, ...] = (),
) -> Finding:
    seen = Occurrence(False, count, ranks, workers, stack=origin.stack)
    return Finding(
        rule, words.message, origin.path, origin.line, words.fix, origin.source, (), seen
    )

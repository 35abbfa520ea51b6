"""Where the runs took different ways through the code."""

from collections.abc import Hashable, Iterator

from torchguard.diff.origin.leads import Twins
from torchguard.records.watches import Happening, WatchedProcess


def fork_before(event: Happening, other: WatchedProcess) -> tuple[Happening, Happening] | None:
    """The innermost branch around `event` that went another way in `other`, and its twin there."""
    for above in _enclosing(event):
        twin = twin_in(other, above) if "branch" in above.signs else None
        if twin and _governed(above) != _governed(twin):
            return above, twin
    return None


def twin_in(other: WatchedProcess, event: Happening) -> Happening | None:
    """The nth time that this code ran is matched with the nth."""
    turns = other.by_key.get(event.key, [])
    return turns[event.turn] if event.turn < len(turns) else None


def paired(ours: list[Happening], theirs: list[Happening]) -> Iterator[Twins]:
    waiting: dict[Hashable, list[Happening]] = {}
    for event in reversed(theirs):
        waiting.setdefault(event.key, []).append(event)
    for event in ours:
        if waiting.get(event.key):
            yield Twins(event, waiting[event.key].pop())


def callers(event: Happening) -> Iterator[Happening]:
    while event.parent and event.parent.parent:
        yield (event := event.parent)


def _enclosing(event: Happening) -> Iterator[Happening]:
    while above := event.under or event.parent:
        yield (event := above)


def _governed(branch: Happening) -> Hashable:
    """The statement that ran next in the same function."""
    for number in range(branch.number + 1, branch.number + 10_000):
        event = branch.process.known.get(number)
        if event and event.kind == "line" and event.parent is branch.parent:
            return event.key
    return None

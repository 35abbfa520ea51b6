"""Reads what a process did to switches and seeds, and folds the states of many processes."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import TypeAlias

from torchguard.model import record
from torchguard.model.findings import Place
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Value
from torchguard.records.grouping import grouped
from torchguard.records.timeline import EndState, HeldValue, TimedChange

ProcessEnd: TypeAlias = tuple[float, int | None, EndState]
"""When a process started, its rank, and how it ended."""


class StateEvents:
    """The `change`, `seed` and `state` events of one process."""

    def __init__(self) -> None:
        self.by_id: dict[int, TimedChange] = {}
        self._final: EndState | None = None

    def change(self, event: record.Changed) -> None:
        self.by_id[event["id"]] = TimedChange(
            event["time"], event["switch"], event["old"], event["new"], *_origin(event)
        )

    def seed(self, event: record.Seeded) -> None:
        self.by_id[event["id"]] = TimedChange(
            event["time"], event["devices"], None, event["seed"], *_origin(event), is_seed=True
        )

    def state(self, event: record.State) -> None:
        self._final = read_state(event)

    def ordered(self) -> tuple[TimedChange, ...]:
        return tuple(sorted(self.by_id.values(), key=lambda change: change.time))

    def end_state(self, *, was_killed: bool) -> EndState | None:
        """None for a process, such as a loader worker, that has no state of its own to tell."""
        changes = self.ordered()
        if self._final is None and not (was_killed and changes):
            return None
        scoped = (_as_held(c) for c in changes if c.right == "scope" and not c.is_seed)
        return replace(self._final or _pieced_together(changes), scoped=tuple(scoped))


def read_state(state: record.State) -> EndState:
    return EndState(
        versions=tuple(state["versions"].items()),
        devices=tuple(state["devices"]),
        seeds=tuple(HeldValue(s["devices"], s["seed"], None, *_origin(s)) for s in state["seeds"]),
        switches=tuple(
            HeldValue(name, _hashable(s["value"]), s["default"], *_origin(s), s.get("variable", ""))
            for name, s in state["switches"].items()
        ),
        scoped=(),
        is_exact=True,
        initial_seed=state["initial_seed"],
        threads=tuple(state.get("threads", {}).items()),
        environment=tuple(state.get("environment", {}).items()),
        kernels=tuple(state.get("kernels", {}).items()),
    )


def fold_states(ends: list[ProcessEnd]) -> tuple[EndState, ...]:
    """Processes that differ only in the numbers of their seeds share one state."""
    groups = sorted(grouped(ends, _less_seeds), key=lambda group: min(end[0] for end in group))
    states = list(map(_fold, groups))
    # A launcher, or a helper process, that touched nothing would only distract.
    telling = [s for s in states if s.seeds or s.switches or s.scoped or s.ranks]
    return tuple(telling or states[:1])


def _less_seeds(end: ProcessEnd) -> Hashable:
    *_, state = end
    return replace(state, seeds=(), initial_seed=None), *((s.subject, s.place) for s in state.seeds)


def _fold(group: list[ProcessEnd]) -> EndState:
    _, _, first = min(group, key=lambda member: (member[1] or 0, member[0]))
    return replace(
        first,
        processes=len(group),
        ranks=tuple(sorted({rank for _, rank, _ in group if rank is not None})),
        seeds_differ=any(state.seeds != first.seeds for _, _, state in group),
    )


def _pieced_together(changes: tuple[TimedChange, ...]) -> EndState:
    seeds = (_as_held(change) for change in changes if change.is_seed and change.right != "scope")
    return EndState((), (), tuple(seeds), tuple(_last_values(changes)), (), is_exact=False)


def _last_values(changes: tuple[TimedChange, ...]) -> Iterator[HeldValue]:
    lasting: dict[str, list[TimedChange]] = {}
    for change in changes:
        earlier = lasting.setdefault(change.subject, [])
        if change.right == "undo":
            del earlier[-1:]
        elif not change.is_seed:
            earlier.append(change)
    return (_as_held(earlier[-1]) for earlier in lasting.values() if earlier)


def _as_held(change: TimedChange) -> HeldValue:
    default = SWITCHES[change.subject].default if change.subject in SWITCHES else None
    return HeldValue(change.subject, change.new, default, change.right, change.place)


def _origin(
    entry: record.Changed | record.Seeded | record.SeedState | record.SwitchState,
) -> tuple[str, Place]:
    return entry["right"], Place(entry["path"], entry["line"])


def _hashable(value: record.StoredValue) -> Value:
    return (value[0], value[1]) if isinstance(value, list) else value

"""Reads what a process did to switches and seeds, and folds the states of many processes."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import TypeAlias, cast

from torchguard.model.findings import Place
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Value
from torchguard.records.json_lines import Damaged, field, strings
from torchguard.records.grouping import grouped
from torchguard.records.timeline import EndState, HeldValue, TimedChange

ProcessEnd: TypeAlias = tuple[float, int | None, EndState]
"""When a process started, its rank, and how it ended."""


class StateEvents:
    """The `change`, `seed` and `state` events of one process."""

    def __init__(self) -> None:
        self.by_id: dict[int, TimedChange] = {}
        self._final: EndState | None = None

    def change(self, event: object) -> None:
        self._add(event, field(event, "switch", str), _value(event, "old"), _value(event, "new"))

    def seed(self, event: object) -> None:
        self._add(event, field(event, "devices", str), None, _value(event, "seed"), is_seed=True)

    def state(self, event: object) -> None:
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

    def _add(self, event: object, name: str, old: Value, new: Value, is_seed: bool = False) -> None:
        time, right = field(event, "time", float), field(event, "right", str)
        change = TimedChange(time, name, old, new, right, _place(event), is_seed=is_seed)
        self.by_id[field(event, "id", int)] = change


def read_state(event: object) -> EndState:
    switches = field(event, "switches", dict)
    threads = field(event, "threads", dict, {})
    return EndState(
        versions=_texts(field(event, "versions", dict)),
        devices=strings(event, "devices"),
        seeds=tuple(
            _held(field(entry, "devices", str), entry, "seed")
            for entry in field(event, "seeds", list)
        ),
        switches=tuple(_held(name, entry, "value") for name, entry in switches.items()),
        scoped=(),
        is_exact=True,
        initial_seed=field(event, "initial_seed", int),
        threads=tuple((kind, field(threads, kind, int)) for kind in threads),
        environment=_texts(field(event, "environment", dict, {})),
        kernels=_texts(field(event, "kernels", dict, {})),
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


def _held(subject: str, entry: object, key: str) -> HeldValue:
    right, variable = field(entry, "right", str), field(entry, "variable", str, "")
    value, default = _value(entry, key), _value(entry, "default")
    return HeldValue(subject, value, default, right, _place(entry), variable)


def _texts(table: dict[object, object]) -> tuple[tuple[str, str], ...]:
    return tuple((str(name), str(text)) for name, text in table.items())


def _place(event: object) -> Place:
    return Place(field(event, "path", str), field(event, "line", int))


def _value(event: object, key: str) -> Value:
    value = event.get(key) if isinstance(event, dict) else None
    if isinstance(value, list) and [type(part) for part in value] == [bool, bool]:
        return value[0], value[1]
    if value is not None and type(value) not in (bool, int, str):
        raise Damaged(f'"{key}" is of the wrong type')
    return cast(Value, value)

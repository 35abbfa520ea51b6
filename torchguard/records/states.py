"""Reads what a process did to switches and seeds, and folds the states of many processes."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import cast

from torchguard.model.findings import Place
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Value
from torchguard.records.events import Damaged, field, strings
from torchguard.records.timeline import Setting, State, Step


class Steps:
    """The `change`, `seed` and `state` events of one process."""

    def __init__(self) -> None:
        self.by_id: dict[int, Step] = {}
        self._final: State | None = None

    def change(self, event: object) -> None:
        self._add(event, field(event, "switch", str), _value(event, "old"), _value(event, "new"))

    def seed(self, event: object) -> None:
        self._add(event, f"seed {field(event, 'devices', str)}", None, _value(event, "seed"))

    def state(self, event: object) -> None:
        switches = field(event, "switches", dict)
        self._final = State(
            versions=tuple((str(k), str(v)) for k, v in field(event, "versions", dict).items()),
            devices=strings(event, "devices"),
            seeds=tuple(
                _setting(f"seed {field(entry, 'devices', str)}", entry, "seed")
                for entry in field(event, "seeds", list)
            ),
            switches=tuple(_setting(name, entry, "value") for name, entry in switches.items()),
            scoped=(),
            is_exact=True,
            initial_seed=field(event, "initial_seed", int),
        )

    def ordered(self) -> tuple[Step, ...]:
        return tuple(sorted(self.by_id.values(), key=lambda step: step.time))

    def end_state(self, *, was_killed: bool) -> State | None:
        """None for a process, such as a loader worker, that has no state of its own to tell."""
        steps = self.ordered()
        if self._final is None and not (was_killed and steps):
            return None
        scoped = (_as_setting(step) for step in steps if step.right == "scope" and not step.is_seed)
        return replace(self._final or _pieced_together(steps), scoped=tuple(scoped))

    def _add(self, event: object, subject: str, old: Value, new: Value) -> None:
        time, right = field(event, "time", float), field(event, "right", str)
        self.by_id[field(event, "id", int)] = Step(time, subject, old, new, right, _place(event))


class States:
    """Processes that differ only in the numbers of their seeds share one entry."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, list[tuple[float, int | None, State]]] = {}

    def add(self, state: State, rank: int | None, start: float) -> None:
        seeders = tuple((seed.subject, seed.place) for seed in state.seeds)
        key = (replace(state, seeds=(), initial_seed=None), seeders)
        self._groups.setdefault(key, []).append((start, rank, state))

    def folded(self) -> tuple[State, ...]:
        states = [_fold(group) for group in sorted(self._groups.values(), key=_earliest)]
        # A launcher, or a helper process, that touched nothing would only distract.
        telling = [s for s in states if s.seeds or s.switches or s.scoped or s.ranks]
        return tuple(telling or states[:1])


def _earliest(group: list[tuple[float, int | None, State]]) -> float:
    return min(start for start, _, _ in group)


def _fold(group: list[tuple[float, int | None, State]]) -> State:
    _, _, first = min(group, key=lambda member: (member[1] or 0, member[0]))
    return replace(
        first,
        processes=len(group),
        ranks=tuple(sorted({rank for _, rank, _ in group if rank is not None})),
        seeds_differ=any(state.seeds != first.seeds for _, _, state in group),
    )


def _pieced_together(steps: tuple[Step, ...]) -> State:
    seeds = (_as_setting(step) for step in steps if step.is_seed and step.right != "scope")
    return State((), (), tuple(seeds), tuple(_last_values(steps)), (), is_exact=False)


def _last_values(steps: tuple[Step, ...]) -> Iterator[Setting]:
    lasting: dict[str, list[Step]] = {}
    for step in steps:
        earlier = lasting.setdefault(step.subject, [])
        if step.right == "undo":
            del earlier[-1:]
        elif not step.is_seed:
            earlier.append(step)
    return (_as_setting(earlier[-1]) for earlier in lasting.values() if earlier)


def _as_setting(step: Step) -> Setting:
    default = SWITCHES[step.subject].default if step.subject in SWITCHES else None
    return Setting(step.subject, step.new, default, step.right, step.place)


def _setting(subject: str, entry: object, key: str) -> Setting:
    right = field(entry, "right", str)
    return Setting(subject, _value(entry, key), _value(entry, "default"), right, _place(entry))


def _place(event: object) -> Place:
    return Place(field(event, "path", str), field(event, "line", int))


def _value(event: object, key: str) -> Value:
    value = event.get(key) if isinstance(event, dict) else None
    if isinstance(value, list) and [type(part) for part in value] == [bool, bool]:
        return value[0], value[1]
    if value is not None and type(value) not in (bool, int, str):
        raise Damaged(f'"{key}" is of the wrong type')
    return cast(Value, value)

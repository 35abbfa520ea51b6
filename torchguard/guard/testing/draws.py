"""Sees which global generators a test draws from without having seeded them. Imports no torch.

A draw is a change of state that no seed and no restore explains.
"""

import random
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from types import FrameType
from typing import Any, NamedTuple

import wrapt

from torchguard.guard.faults import FaultBarrier
from torchguard.guard.testing import global_generators, seed_calls
from torchguard.guard.testing.global_generators import StateAccess
from torchguard.model.findings import Place

_REMEMBERED_STATES = 4096


class LastSeed(NamedTuple):
    value: str | None
    """None if it was taken from the system."""
    place: Place | None
    by_plugin: bool = False
    """An installed plugin's hook set it for the running test."""


class _Standing(NamedTuple):
    seed: LastSeed | None = None
    is_own: bool = False
    """The running test, or a fixture of its, has set the generator."""


@dataclass(eq=False)
class Stretch:
    """The run of a test's body, of a fixture's set-up or of an import. States are by generator."""

    key: str
    start: dict[str, Hashable]
    end: dict[str, Hashable] = field(default_factory=dict)
    unseeded: dict[str, LastSeed | None] = field(default_factory=dict)
    """The generators that it drew from as it found them."""
    touched: set[str] = field(default_factory=set)
    own_at_end: set[str] = field(default_factory=set)


class DrawWatch:
    def __init__(self, surviving_faults: FaultBarrier) -> None:
        self.access: dict[str, StateAccess] = {}
        self.on_import: Callable[[Collection[str]], None] = lambda names: None
        self.in_test = False
        self._surviving_faults = surviving_faults
        self._states: dict[str, Hashable] = {}
        self._standing: dict[str, _Standing] = {}
        self._earlier: dict[tuple[str, int], _Standing] = {}
        """By generator and the hash of a state, for when that state is put back."""
        self._open: list[Stretch] = []
        self._hooks: ExitStack | None = ExitStack()

    def install(self) -> None:
        self._add_module("random", random, "setstate", global_generators.of_random())
        wrapt.register_post_import_hook(self._add_numpy, "numpy.random")
        wrapt.register_post_import_hook(self._add_torch, "torch")

    def remove(self) -> None:
        if self._hooks:
            self._hooks.close()
        self._hooks = None

    def begin_test(self, fixtures: Iterable[Stretch]) -> None:
        """A fixture of wider scope has seeded for this test too, if nothing has drawn since."""
        self.in_test = True
        if "torch" in self.access and global_generators.device_kinds()[-1] not in self.access:
            self._add_torch()  # A package has added a type of device.
        self._earlier.clear()
        for name, (seed, is_own) in self._standing.items():
            if is_own or (seed and seed.by_plugin):
                self._standing[name] = _Standing(seed and seed._replace(by_plugin=False))
        for fixture in fixtures:
            for name in fixture.own_at_end & fixture.touched:
                self.look([name])
                if fixture.end.get(name) == self._states.get(name):
                    self._standing[name] = self._standing[name]._replace(is_own=True)

    def begin(self, key: str) -> Stretch:
        self.look()
        self._open.append(stretch := Stretch(key, dict(self._states)))
        return stretch

    def end(self, stretch: Stretch) -> None:
        self.look()
        self._open.remove(stretch)
        stretch.end = dict(self._states)
        stretch.own_at_end = {name for name, now in self._standing.items() if now.is_own}

    def look(self, names: Iterable[str] | None = None) -> None:
        """Put down to the innermost stretch whatever was drawn since the last look."""
        with self._surviving_faults:
            for name in tuple(self.access) if names is None else names:
                access, before = self.access[name], self._states.get(name)
                if (state := access.read()) is None or state is before or state == before:
                    continue
                self._states[name] = state
                if before is None:
                    continue
                if (seed := access.seed_in(state)) != access.seed_in(before):
                    # A generator's own `manual_seed` cannot be hooked.
                    self._standing[name] = _Standing(LastSeed(str(seed), None), bool(self._open))
                if self._open:
                    self._open[-1].touched.add(name)
                    if not (standing := self._standing[name]).is_own:
                        self._open[-1].unseeded.setdefault(name, standing.seed)

    def load(self, states: dict[str, Any]) -> None:
        """Of those generators that are imported. Raises if one does not accept its state."""
        for name in states.keys() & self.access.keys():
            self.access[name].load(states[name])
        self.look()

    def as_json(self, states: dict[str, Hashable] | None = None) -> dict[str, Any]:
        """By default, the present states."""
        if states is None:
            self.look()
            states = self._states
        return {name: self.access[name].as_json(state) for name, state in states.items()}

    def setting(self, kind: str, caller: FrameType, seed: object) -> Callable[[], None]:
        """Called before a seed or a restore, and the result after it. "all" is all of torch's."""
        names = [
            name
            for name in self.access
            if name == kind or (kind == "all" and name not in ("random", "numpy"))
        ]
        self.look(names)
        if len(self._earlier) > _REMEMBERED_STATES:
            self._earlier.clear()
        for name in names:
            self._earlier[name, hash(self._states.get(name))] = self._standing[name]
            if self._open and name in self._open[-1].start:
                start = hash(self._open[-1].start[name])
                self._earlier.setdefault((name, start), self._standing[name])
        return partial(self._was_set, names, caller, seed)

    def _was_set(self, names: list[str], caller: FrameType, seed: object) -> None:
        with self._surviving_faults:
            place, is_users = seed_calls.calling_line(caller)
            is_own = bool(self._open) or is_users
            for name in names:
                if (state := self.access[name].read()) is not None:
                    self._states[name] = state
                if seed is seed_calls.RESTORE:
                    loaded = self._standing[name]._replace(is_own=is_own)
                    self._standing[name] = self._earlier.get((name, hash(state)), loaded)
                else:
                    last = LastSeed(_in_words(seed), place, self.in_test and not is_own)
                    self._standing[name] = _Standing(last, is_own)
            if self._open:
                self._open[-1].touched.update(names)

    def _add_numpy(self, numpy: Any) -> None:
        with self._surviving_faults:
            self._add_module("numpy", numpy, "set_state", global_generators.of_numpy(numpy))

    def _add_torch(self, torch: object = None) -> None:
        with self._surviving_faults:
            seed_calls.hide_hooks_from_dynamo()
            found = global_generators.of_torch()
            self._add({name: found[name] for name in found if name not in self.access})

    def _add_module(self, name: str, module: Any, restorer: str, access: StateAccess) -> None:
        if self._hooks:
            for function in ("seed", restorer):
                self._hooks.callback(seed_calls.hook(module, function, partial(self.setting, name)))
            self._add({name: access})

    def _add(self, found: dict[str, StateAccess]) -> None:
        self._standing |= dict.fromkeys(found, _Standing())
        self.access |= found
        self.on_import(found.keys())
        self.look(found)
        for stretch in self._open:
            stretch.start |= {name: self._states[name] for name in found if name in self._states}


def _in_words(seed: object) -> str | None:
    if seed is None:
        return None
    if isinstance(seed, Integral):
        return str(seed)
    return repr(seed)[:40] if type(seed) in (str, bytes, float) else f"a {type(seed).__name__}"

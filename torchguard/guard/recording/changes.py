"""Puts changes and seeds on record, those too that no hook saw."""

import threading
from collections.abc import Iterable

from torchguard.guard.inheritance import is_fork_server
from torchguard.guard.recording.events import stamp
from torchguard.guard.recording.recorder import Recorder
from torchguard.model.findings import Place
from torchguard.model.pytorch.catalogue import SWITCHES, overlapping
from torchguard.model.pytorch.names import SWITCH_SCOPES
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.record import Right
from torchguard.process.unpatched import time
from torchguard.torch_state import access, generators
from torchguard.torch_state.provenance import NOWHERE, PROVENANCE
from torchguard.torch_state.ranks import loader_worker
from torchguard.torch_state.state import state

_ALWAYS_LENT = frozenset(SWITCHES[name] for name in SWITCH_SCOPES["torch.nn.attention.sdpa_kernel"])
"""For speed, the writes of `sdpa_kernel` reach no hook, so it may be open at any time."""
_SEEDS_KEPT_APART = 16
"""A line that sets more seeds than this, as one a step does, has the rest only counted."""
_SEEDS_REMEMBERED = 256
_SWEEP_INTERVAL = 0.1
"""Reading every switch takes as long as several writes, so a busy line does it this seldom."""


class ChangeLog:
    def __init__(self, recorder: Recorder) -> None:
        self.lent_to_torch = set(_ALWAYS_LENT)
        """Written by torch for itself. It will put them back, so a difference says nothing yet."""
        self._recorder = recorder
        self._known = {switch: access.read(switch) for switch in SWITCHES.values()}
        self._places: set[Place] = set()
        self._swept = 0.0
        self._seeds_by_place: dict[Place, set[int | None]] = {}
        self._explained_seeds: dict[int, None] = {}
        self._last_seeds: dict[str, int] = {}

    def begin(self) -> dict[Switch, Value]:
        """Record, and return, what was changed before the guard started."""
        early = {switch: value for switch, value in self._known.items() if switch.is_unusual(value)}
        # All are asked first, since recording one speaks for the switches that overlap it too.
        origins = {switch: PROVENANCE.origin(switch, value) for switch, value in early.items()}
        for switch, value in early.items():
            self.changed(switch, switch.default, value, *origins[switch])
        for (devices, seeder), seed in list(PROVENANCE.seedings.items()):
            self.seeded(seed, devices, *seeder)
        self._sweep_seeds()
        return early

    def changed(self, switch: Switch, old: Value, new: Value, right: Right, place: Place) -> None:
        self.refresh(switch)
        PROVENANCE.switch_set(switch, right, place)
        self._recorder.count(
            ("change", switch, new, right, place),
            lambda id: {
                "event": "change",
                **stamp(id, place),
                "switch": switch.name,
                "old": old,
                "new": new,
                "right": right,
            },
        )

    def refresh(self, switch: Switch) -> None:
        """Take the present value of `switch` for accounted for."""
        self._known.update({view: access.read(view) for view in overlapping(switch)})

    def seeded(self, seed: int | None, devices: str, right: Right, place: Place) -> None:
        self.explain_seed(seed)
        PROVENANCE.seed_set(seed, devices, right, place)
        seeds = self._seeds_by_place.setdefault(place, set())
        if len(seeds) < _SEEDS_KEPT_APART:
            seeds.add(seed)
        kept = seed if seed in seeds else None
        self._recorder.count(
            ("seed", kept, devices, right, place),
            lambda id: {
                "event": "seed",
                **stamp(id, place),
                "seed": kept,
                "devices": devices,
                "right": right,
            },
        )

    def explain_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._explained_seeds[seed % 2**64] = None
        if len(self._explained_seeds) > _SEEDS_REMEMBERED:
            self._explained_seeds.pop(next(iter(self._explained_seeds)), None)

    def before_event(self, place: Place) -> None:
        """Look for changes that were made out of the hooks' sight."""
        now = time.monotonic()
        if place not in self._places or now - self._swept > _SWEEP_INTERVAL:
            self._places.add(place)
            self._swept = now
            self.sweep()

    def sweep(self) -> None:
        lent = {view for switch in list(self.lent_to_torch) for view in overlapping(switch)}
        if not list(self._differing(lent - _ALWAYS_LENT)):
            self.lent_to_torch &= _ALWAYS_LENT
        self._sweep_switches(s for s in SWITCHES.values() if s not in lent)
        self._sweep_seeds()

    def close(self) -> None:
        self._sweep_switches(SWITCHES.values())
        self._sweep_seeds()
        if loader_worker() is None and not is_fork_server():
            self._recorder.write({"event": "state", "time": time.time(), **state()})

    def _sweep_switches(self, switches: Iterable[Switch]) -> None:
        for switch, old, new in list(self._differing(switches)):
            self.changed(switch, old, new, "unknown", NOWHERE)

    def _differing(self, switches: Iterable[Switch]) -> Iterable[tuple[Switch, Value, Value]]:
        on_main_thread = threading.current_thread() is threading.main_thread()
        for switch in switches:
            # The default device belongs to a thread.
            if switch.kind != "device" or on_main_thread:
                old, new = self._known[switch], access.read(switch)
                if new != old and new is not None:
                    yield switch, old, new

    def _sweep_seeds(self) -> None:
        for device, seed in generators.initial_seeds().items():
            was_set = self._last_seeds.get(device, seed) != seed
            was_set |= generators.looks_chosen(seed, device)
            if was_set and seed not in self._explained_seeds:
                self.seeded(seed, device, "unknown", NOWHERE)
            self.explain_seed(seed)
            self._last_seeds[device] = seed

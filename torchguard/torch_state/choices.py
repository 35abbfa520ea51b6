"""Holds the settings and seed that the program set through torchguard's API, for the guard."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.record import Right


class Listener(Protocol):
    def about_to_set(self) -> None: ...

    def about_to_seed(self, seed: int) -> None: ...

    def switch_set(self, switch: Switch, old: Value, new: Value, right: Right) -> None: ...

    def seed_set(self, seed: int, right: Right) -> None: ...

    def rng_state_loaded(self, seed: int, gpu_seeds: list[int | None], right: Right) -> None: ...


@dataclass
class Choices:
    pinned: dict[Switch, Value] = field(default_factory=dict)
    """Set for good, oldest first."""
    scoped: Counter[Switch] = field(default_factory=Counter)
    """How many open `flags` scopes, torchguard's or torch's, will restore each switch."""
    seed: int | None = None
    """The run's seed, before any offset for the rank."""
    seeded_scopes: int = 0
    """How many `seeded` blocks are open."""
    has_loaded_rng_state: bool = False
    """By `load_rng_state`, which counts as seeding every global generator."""
    listener: Listener | None = None

    def is_scoped(self, switch: Switch) -> bool:
        return self.scoped[switch] > 0


CHOICES = Choices()

"""The generators that `generator(name)` has handed out, and loaded states that wait for theirs."""

import sys
import weakref
from collections.abc import Callable
from typing import TypedDict

import torch

from torchguard.torch_state import private
from torchguard.torch_state.open_scopes import exclusively
from torchguard.torch_state.private.devices import as_state

_FIRST_SWEEP = 64


class NamedState(TypedDict):
    device: str
    """Its type alone: a resumed rank may get another GPU."""
    state: str


class _StrongReference:
    """Older releases of torch refuse a weak one. It is dead once it is the last holder."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator, self._unshared = generator, object()

    def __call__(self) -> torch.Generator | None:
        is_shared = sys.getrefcount(self._generator) > sys.getrefcount(self._unshared)
        return self._generator if is_shared else None


def _refer_to(generator: torch.Generator) -> Callable[[], torch.Generator | None]:
    try:
        return weakref.ref(generator)
    except TypeError:
        return _StrongReference(generator)


class NamedGenerators:
    def __init__(self) -> None:
        self._made: list[tuple[str, Callable[[], torch.Generator | None]]] = []
        """Oldest first."""
        self._next_sweep = _FIRST_SWEEP
        self._waiting: dict[str, NamedState] = {}

    def enrol(self, name: str, generator: torch.Generator) -> torch.Generator:
        """Remember a new generator, and give it the loaded state that waits for it."""
        with exclusively():
            if len(self._made) >= self._next_sweep:
                self._made = [entry for entry in self._made if entry[1]() is not None]
                self._next_sweep = _FIRST_SWEEP + 2 * len(self._made)
            self._made.append((name, _refer_to(generator)))
            self._hand_over(name, generator)
        return generator

    def states(self) -> dict[str, NamedState]:
        found = {name: state.copy() for name, state in self._waiting.items()}
        for name, generator in self._live():
            if name not in found:
                state = private.state_bytes(generator).hex()
                found[name] = {"device": generator.device.type, "state": state}
        return found

    def load(self, states: dict[str, NamedState]) -> None:
        self._waiting = {name: state.copy() for name, state in states.items()}
        for name, generator in self._live():
            self._hand_over(name, generator)

    def _live(self) -> list[tuple[str, torch.Generator]]:
        """Newest first."""
        return [(name, live) for name, get in self._made[::-1] if (live := get()) is not None]

    def _hand_over(self, name: str, generator: torch.Generator) -> None:
        if name in self._waiting and self._waiting[name]["device"] == generator.device.type:
            generator.set_state(as_state(self._waiting.pop(name)["state"]))


NAMED = NamedGenerators()

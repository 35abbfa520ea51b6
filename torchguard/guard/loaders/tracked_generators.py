"""Tells whether a generator was drawn from or seeded anew. Only private copies are ever drawn."""

import enum
import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch

from torchguard.guard.attribution.frames import CodeKind
from torchguard.guard.attribution.reachable import reachable
from torchguard.torch_state.fingerprints import digest
from torchguard.torch_state.generators import host_generators
from torchguard.torch_state.private.loaders import bit_generator

_GENERATOR_LIMIT = 16
_STRIDES = (2**8, 2**12, 2**16, *[2**18] * 4)
"""How many words of its output are searched, step by step, for the point that it has reached."""
_MARK = 4
"""So many words identify a point in its output."""


class GeneratorUse(enum.Enum):
    NONE = enum.auto()
    DRAWN = enum.auto()
    RESEEDED = enum.auto()


class TrackedGenerator(ABC):
    def __init__(self, generator: Any) -> None:
        self.generator = generator

    @abstractmethod
    def mark(self) -> str:
        """Remember the present state, and give a digest of it."""

    @abstractmethod
    def use_since_mark(self) -> GeneratorUse:
        """What has happened since the last call, or since `mark`."""


class _TorchGenerator(TrackedGenerator):
    def mark(self) -> str:
        self._seed, self._state = self._read()
        # The state begins with the seed, of which only the lower half shapes the numbers.
        return digest(bytes(self._state.tolist()[8:]).hex())

    def use_since_mark(self) -> GeneratorUse:
        seed, state = self._seed, self._state
        self._seed, self._state = self._read()
        if seed != self._seed:
            return GeneratorUse.RESEEDED
        return GeneratorUse.NONE if state.equal(self._state) else GeneratorUse.DRAWN

    def _read(self) -> tuple[int, torch.Tensor]:
        kind = torch.Generator
        return kind.initial_seed(self.generator), kind.get_state(self.generator)


class _ReplayedGenerator(TrackedGenerator):
    """A generator that forgets its seed: it was drawn from if its old state leads to the new."""

    @abstractmethod
    def _read(self) -> Any: ...

    @abstractmethod
    def _replay(self, state: Any) -> Callable[[int], bytes]:
        """A function that gives the next words that would follow from `state`."""

    def mark(self) -> str:
        self._state = self._read()
        self._next = self._replay(self._state)(_MARK)
        return digest(self._next)

    def use_since_mark(self) -> GeneratorUse:
        state, upcoming = self._state, self._next
        self.mark()
        if upcoming == self._next:
            return GeneratorUse.NONE
        words, window = self._replay(state), b""
        for stride in _STRIDES:
            window = window[-len(upcoming) :] + words(stride)
            if self._next in window:
                return GeneratorUse.DRAWN
        return GeneratorUse.RESEEDED


class _PythonGenerator(_ReplayedGenerator):
    def _read(self) -> Any:
        return random.Random.getstate(self.generator)

    def _replay(self, state: Any) -> Callable[[int], bytes]:
        copy = random.Random(0)
        copy.setstate(state)
        return lambda count: copy.randbytes(4 * count)

    def use_since_mark(self) -> GeneratorUse:
        return GeneratorUse.NONE if self._read() == self._state else super().use_since_mark()


class _NumpyGenerator(_ReplayedGenerator):
    _copy: Any = None

    def _read(self) -> Any:
        return self.generator.state

    def _replay(self, state: Any) -> Callable[[int], bytes]:
        copy = self._copy = self._copy or type(self.generator)(0)
        copy.state = state
        return lambda count: bytes(copy.random_raw(count).tobytes())


def track_global() -> dict[str, TrackedGenerator]:
    found = {label: track(generator) for label, generator in host_generators().items()}
    return {label: tracked for label, tracked in found.items() if tracked}


def track_held(roots: dict[str, object]) -> dict[str, TrackedGenerator]:
    """The generators that `roots` hold or refer to, other than the global ones."""
    known = {id(tracked.generator) for tracked in track_global().values()}
    found = {}
    for name, value in reachable(roots, code_of=[CodeKind.USER]):
        if (tracked := track(value)) and id(tracked.generator) not in known:
            known.add(id(tracked.generator))
            found[name] = tracked
    return dict(islice(found.items(), _GENERATOR_LIMIT))


def track(value: Any) -> TrackedGenerator | None:
    kind = type(value)
    if torch.Generator in kind.__mro__:
        return _TorchGenerator(value) if value.device.type == "cpu" else None
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return _PythonGenerator(value) if kind.random is random.Random.random else None
    if numpy := sys.modules.get("numpy.random"):
        if issubclass(kind, (numpy.Generator, numpy.RandomState)):
            return track(bit_generator(value))
        if issubclass(kind, numpy.BitGenerator) and kind.__module__.startswith("numpy."):
            return _NumpyGenerator(value)
    return None

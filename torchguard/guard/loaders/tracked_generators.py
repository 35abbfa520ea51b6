"""Tells whether a generator was drawn from or seeded anew. Only private copies are ever drawn."""

import enum
import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch

from torchguard.guard.attribution.origins import Origin
from torchguard.guard.attribution.reachable import reachable
from torchguard.torch_state.fingerprints import digest
from torchguard.torch_state.generators import host_generators
from torchguard.torch_state.private.loaders import bit_generator

_GENERATOR_LIMIT = 16
_STRIDES = (2**8, 2**12, 2**16, *[2**18] * 4)
"""How many words of a stream are searched, step by step, for the point that it has reached."""
_MARK = 4
"""So many words identify a point in a stream."""


class Move(enum.Enum):
    NONE = enum.auto()
    DRAWN = enum.auto()
    RESEEDED = enum.auto()


class Stream(ABC):
    def __init__(self, generator: Any) -> None:
        self.generator = generator

    @abstractmethod
    def mark(self) -> str:
        """Remember the present state, and give a digest of it."""

    @abstractmethod
    def move(self) -> Move:
        """What has happened since the last call, or since `mark`."""


class _TorchStream(Stream):
    def mark(self) -> str:
        self._seed, self._state = self._read()
        # The state begins with the seed, of which only the lower half shapes the stream.
        return digest(bytes(self._state.tolist()[8:]).hex())

    def move(self) -> Move:
        seed, state = self._seed, self._state
        self._seed, self._state = self._read()
        if seed != self._seed:
            return Move.RESEEDED
        return Move.NONE if state.equal(self._state) else Move.DRAWN

    def _read(self) -> tuple[int, torch.Tensor]:
        kind = torch.Generator
        return kind.initial_seed(self.generator), kind.get_state(self.generator)


class _ReplayedStream(Stream):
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

    def move(self) -> Move:
        state, upcoming = self._state, self._next
        self.mark()
        if upcoming == self._next:
            return Move.NONE
        words, window = self._replay(state), b""
        for stride in _STRIDES:
            window = window[-len(upcoming) :] + words(stride)
            if self._next in window:
                return Move.DRAWN
        return Move.RESEEDED


class _PythonStream(_ReplayedStream):
    def _read(self) -> Any:
        return random.Random.getstate(self.generator)

    def _replay(self, state: Any) -> Callable[[int], bytes]:
        copy = random.Random(0)
        copy.setstate(state)
        return lambda count: copy.randbytes(4 * count)

    def move(self) -> Move:
        return Move.NONE if self._read() == self._state else super().move()


class _NumpyStream(_ReplayedStream):
    _copy: Any = None

    def _read(self) -> Any:
        return self.generator.state

    def _replay(self, state: Any) -> Callable[[int], bytes]:
        copy = self._copy = self._copy or type(self.generator)(0)
        copy.state = state
        return lambda count: bytes(copy.random_raw(count).tobytes())


def global_streams() -> dict[str, Stream]:
    streams = {label: stream_of(generator) for label, generator in host_generators().items()}
    return {label: stream for label, stream in streams.items() if stream}


def held_streams(roots: dict[str, object]) -> dict[str, Stream]:
    """The generators that `roots` hold or refer to, other than the global ones."""
    known = {id(stream.generator) for stream in global_streams().values()}
    found = {}
    for name, value in reachable(roots, code_of=[Origin.USER]):
        if (stream := stream_of(value)) and id(stream.generator) not in known:
            known.add(id(stream.generator))
            found[name] = stream
    return dict(islice(found.items(), _GENERATOR_LIMIT))


def stream_of(value: Any) -> Stream | None:
    kind = type(value)
    if torch.Generator in kind.__mro__:
        return _TorchStream(value) if value.device.type == "cpu" else None
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return _PythonStream(value) if kind.random is random.Random.random else None
    if numpy := sys.modules.get("numpy.random"):
        if issubclass(kind, (numpy.Generator, numpy.RandomState)):
            return stream_of(bit_generator(value))
        if issubclass(kind, numpy.BitGenerator) and kind.__module__.startswith("numpy."):
            return _NumpyStream(value)
    return None

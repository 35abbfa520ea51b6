"""Hooks that see a generator of `random` or numpy being made without a seed."""

import gc
import random
import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any

import wrapt

from torchguard.guard.faults import FaultBarrier
from torchguard.torch_state import private

_LIMIT = 1024
"""After so many generators the hooks go, even in a program that never steps."""
_YOUNG_LIMIT = 20_000_000
"""So many young objects are listed in all. With the collector off, every object is young."""
_NEWEST = 16

Made = Callable[[FrameType, object], None]
"""Gets the caller's frame, and a Random or a pair: a bit generator or None, and a SeedSequence."""


class EntropyHooks:
    def __init__(self, surviving_faults: FaultBarrier, made: Made) -> None:
        self._surviving_faults = surviving_faults
        self._made: Made | None = made
        self._count = self._listed = 0
        self._replaced: list[tuple[object, str, object, object]] = []
        self._hook_random()
        wrapt.register_post_import_hook(self._hook_numpy, "numpy.random")

    def remove(self) -> None:
        replaced, self._replaced, self._made = self._replaced, [], None
        for owner, name, original, hook in replaced:
            if vars(owner).get(name) is hook:
                setattr(owner, name, original)

    def _hook_random(self) -> None:
        original = random.Random.seed

        @wraps(original)
        def seed(generator: Any, /, *args: Any, **kwargs: Any) -> None:
            original(generator, *args, **kwargs)
            if (args[0] if args else kwargs.get("a")) is None:
                self._tell(lambda: generator)

        self._replace(random.Random, "seed", seed)

    def _hook_numpy(self, numpy: Any) -> None:
        original = getattr(getattr(numpy, "bit_generator", None), "randbits", None)
        if original is None or self._made is None:
            return

        def randbits(count: int) -> Any:
            self._listed += gc.get_count()[0]
            self._tell(lambda: _being_made(numpy) if self._listed <= _YOUNG_LIMIT else None)
            return original(count)

        self._replace(numpy.bit_generator, "randbits", randbits)

    def _replace(self, owner: object, name: str, hook: Any) -> None:
        private.hide_from_dynamo(hook.__code__)
        self._replaced.append((owner, name, getattr(owner, name), hook))
        setattr(owner, name, hook)

    def _tell(self, find: Callable[[], object]) -> None:
        with self._surviving_faults:
            if (made := self._made) and (generator := find()) is not None:
                made(sys._getframe(2), generator)
            self._count += 1
            if self._count >= _LIMIT:
                self.remove()


def _being_made(numpy: Any) -> object:
    """numpy's C code does not say for whom it wants entropy, but that is the collector's newest."""
    sequence = None
    for young in gc.get_objects(0)[:-_NEWEST:-1]:
        kind = type(young)
        if kind is numpy.SeedSequence and sequence is None and young.entropy is None:
            sequence = young
        elif sequence and issubclass(kind, numpy.BitGenerator) and sequence_of(young) is None:
            return young, sequence
    return sequence and (None, sequence)


def sequence_of(bit_generator: object) -> Any:
    """None once the legacy `seed` has been called."""
    return getattr(bit_generator, "seed_seq", None)


def fed_by(sequence: Any) -> list[Any]:
    """The living bit generators that a SeedSequence or its children seeded. It walks the heap."""
    numpy = sys.modules["numpy.random"]
    family = [each for each in gc.get_referrers(sequence.entropy) if type(each) is type(sequence)]
    return [
        each for each in gc.get_referrers(*family) if issubclass(type(each), numpy.BitGenerator)
    ]

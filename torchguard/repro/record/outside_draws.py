"""Notices draws of numpy or `random` that follow once a model's outputs have left torch.

What they yield cannot be seen. But if their generators' states are equal, so is that.
"""

from collections import Counter
from types import CodeType, FrameType
from typing import Any

import torch

from torchguard.guard.attribution.live_objects import own_attributes
from torchguard.torch_state import generators

_MOST_VALUES = 2000


class OutsideDraws:
    def __init__(self) -> None:
        self._before: list[tuple[Any, int | None]] = []
        self._known: dict[CodeType, list[Any]] = {}
        self._visits: Counter[CodeType] = Counter()

    @property
    def is_open(self) -> bool:
        return bool(self._before)

    def open(self, frame: FrameType | None) -> None:
        """For the global generators, and those that `frame` or its objects hold."""
        found = list(generators.host_generators().values())[1:]
        if frame is not None:
            self._visits[code := frame.f_code] += 1
            if self._visits[code].bit_count() == 1:
                self._known[code] = _generators_of(frame)
            found += self._known[code]
        self._before = [
            (each, generators.checksum(each)) for each in {id(g): g for g in found}.values()
        ]

    def close(self) -> int:
        """Stands for the states of those that have been drawn from, or is 0."""
        before, self._before = self._before, []
        return sum(now or 0 for each, was in before if (now := generators.checksum(each)) != was)


def _generators_of(frame: FrameType) -> list[Any]:
    values = [*frame.f_locals.values(), *frame.f_globals.values()][:_MOST_VALUES]
    holders = [value for value in values if not issubclass(type(value), type | type(torch))]
    values += [member for holder in holders for member in own_attributes(holder).values()]
    return [
        value
        for value in values[:_MOST_VALUES]
        if type(value) is not torch.Generator and generators.checksum(value) is not None
    ]

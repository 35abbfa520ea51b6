"""Lays out plots of relative distances. `plots.html` draws the axis.

Positions are in hundredths of a plot, so that it fits any width while its text keeps its size.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")

_LOWEST, _HIGHEST = -18, 6
_MOST_GAPS = 5
_LANE = 10.0
"""The room for zero below the axis, and for what is not finite above it."""


class LogScale:
    """A vertical axis that spans the values in whole powers of ten."""

    def __init__(self, values: Iterable[float]) -> None:
        found = set(values)
        powers = [_power(value) for value in found if 0 < value < math.inf] or [0.0]
        self._low = math.floor(min(powers))
        span = max(1, math.ceil(max(powers)) - self._low)
        self._stride = math.ceil(span / _MOST_GAPS)
        self._high = self._low + math.ceil(span / self._stride) * self._stride
        self._has_zero, self._has_infinity = 0 in found, not all(map(math.isfinite, found))

    def at(self, value: float) -> float:
        """From the top."""
        if not math.isfinite(value):
            return 0.0
        if value <= 0:
            return 100.0
        top, bottom = _LANE * self._has_infinity, 100 - _LANE * self._has_zero
        share = (self._high - _power(value)) / (self._high - self._low)
        return round(top + share * (bottom - top), 1)

    def ticks(self) -> list[tuple[float, str]]:
        powers = range(self._low, min(self._high, _HIGHEST) + 1, self._stride)
        return [
            *([(100.0, "0")] if self._has_zero else []),
            *((self.at(10.0**power), f"1e{power}" if power else "1") for power in powers),
            *([(0.0, "NaN, inf")] if self._has_infinity else []),
        ]


def thinned(items: Sequence[T], most: int, key: Callable[[T], float]) -> list[T]:
    """The greatest of each run of neighbours, so that no peak is lost."""
    count = min(most, len(items))
    ends = [len(items) * number // (count or 1) for number in range(count + 1)]
    return [max(items[start:end], key=key) for start, end in pairwise(ends)]


def _power(value: float) -> float:
    return min(max(math.log10(value), _LOWEST), _HIGHEST)

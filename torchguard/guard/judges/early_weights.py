"""Finds the weights that were drawn before any seed. No draw is hooked, so it is inferred.

Weights were drawn if they changed to irregular values while such a generator moved on. Each is
remembered by a few of its values, so it is known again in a copy, or on another device.
"""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from torchguard.guard.attribution.authors import Author
from torchguard.torch_state.generators import Position, looks_chosen, moved_on, positions
from torchguard.torch_state.private.modules import Sample, own_parameter, sample

_MOST_FOLLOWED = 4096


class Draw(NamedTuple):
    values: tuple[float, ...]
    author: Author


@dataclass
class _Followed:
    module: Callable[[], object]
    name: str
    author: Author
    seen: Sample | None


class EarlyWeights:
    def __init__(self) -> None:
        self.draws: dict[tuple[int, ...], list[Draw]] = {}
        """By shape."""
        self._followed: dict[tuple[int, str], _Followed] = {}
        self._latest: list[_Followed] = []
        """Those of the module that last registered one by hand, and may be about to fill it."""
        self._positions: dict[str, Position] = positions()
        self._count = 0
        self._drew_after_making = False

    @property
    def is_full(self) -> bool:
        return self._count >= _MOST_FOLLOWED

    def begin_layer(self) -> dict[str, Position]:
        """One of torch's own layers is being made. `end_layer` takes the result."""
        self._review(self._latest, drawn=self._has_moved())
        self._latest, self._drew_after_making = [], False
        return self._positions

    def end_layer(
        self, module: object, names: Iterable[str], author: Author, start: dict[str, Position]
    ) -> None:
        self._positions = start
        drawn = self._has_moved()
        for name in names:
            seen = self._follow(module, name, own_parameter(module, name), author).seen
            if drawn and seen and _is_irregular(seen.values, at_least=1):
                self._keep(seen, author)

    def registered(self, module: object, name: str, parameter: object, author: Author) -> None:
        drawn = self._has_moved()
        self._review(self._latest, drawn=drawn)
        followed = self._follow(module, name, parameter, author)
        self._latest = [*(f for f in self._latest if f.module() is module), followed]
        if drawn:
            self._keep_filled(followed.seen, author)

    def created(self, parameter: object, author: Author) -> None:
        """By the program itself. It may never be given to a module."""
        self._count += 1
        if _is_past(self._positions, positions()):
            self._keep_filled(sample(parameter), author)

    def replaced(self, module: object, name: str, parameter: object, author: Author) -> None:
        """Outside a constructor, as when weights are tied after all were drawn again."""
        since = self._positions
        self.registered(module, name, parameter, author)
        self._drew_after_making |= _is_past(since, self._positions)

    def skipped(self, module: object, name: str) -> None:
        """What is drawn for a parameter that is not followed must not be put down to others."""
        self._positions = {}
        self._followed.pop((id(module), name), None)

    def review_all(self, *, loaded: bool = False) -> None:
        if self._followed:
            drawn = self._has_moved() or self._drew_after_making
            self._review(list(self._followed.values()), drawn=drawn and not loaded)
        self._drew_after_making = False

    def _follow(self, module: object, name: str, parameter: object, author: Author) -> _Followed:
        self._count += 1
        followed = _Followed(weakref.ref(module), name, author, sample(parameter))
        if earlier := self._followed.pop((id(module), name), None):
            self._latest = [each for each in self._latest if each is not earlier]
        if getattr(parameter, "is_meta", False):
            return replace(followed, module=lambda: None)  # What fills it later may be a load.
        self._followed[id(module), name] = followed
        return followed

    def _review(self, some: list[_Followed], *, drawn: bool) -> None:
        for followed in some:
            module = followed.module()
            now = None if module is None else sample(own_parameter(module, followed.name))
            before, followed.seen = followed.seen, now
            is_new = now and (before is None or not are_close(before.values, now.values))
            if drawn and now and is_new and _is_irregular(now.values, at_least=2):
                self._keep(now, followed.author)

    def _keep_filled(self, seen: Sample | None, author: Author) -> None:
        """It was not seen to change, so the generator may have moved for something else."""
        if seen and _is_irregular(seen.values, at_least=1) and author.site.draws_weights:
            self._keep(seen, author)

    def _keep(self, seen: Sample, author: Author) -> None:
        self.draws.setdefault(seen.shape, []).append(Draw(seen.values, author))

    def _has_moved(self) -> bool:
        """Whether an unseeded generator has moved on since this was last asked."""
        before, self._positions = self._positions, positions()
        return _is_past(before, self._positions)


def _is_past(before: dict[str, Position], after: dict[str, Position]) -> bool:
    return any(not looks_chosen(after[name].seed, name) for name in moved_on(before, after))


def are_close(old: tuple[float, ...], new: tuple[float, ...]) -> bool:
    """Equal, but for a cast to 16 bits. Memory that was never written may hold NaN."""
    return len(old) == len(new) and all(
        abs(a - b) <= abs(a) / 200 + 1e-7 or (a != a and b != b)
        for a, b in zip(old, new, strict=True)
    )


def _is_irregular(values: tuple[float, ...], at_least: int) -> bool:
    distinct = {value for value in values if abs(value) > 1e-6 and value % 1 > 0}
    return len(distinct) >= at_least and 2 * len(distinct) > len(values)

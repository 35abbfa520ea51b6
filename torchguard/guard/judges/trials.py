"""Tells a new trial, which has a model of its own, from a new epoch of the same model."""

import weakref
from dataclasses import dataclass, field

from torchguard.torch_state.private.modules import count_updates

_MODULES_WATCHED = 512


@dataclass(frozen=True)
class Moment:
    """The models at the time of a seed."""

    made: int
    updates: dict[int, int] = field(default_factory=dict)
    trained: frozenset[int] = frozenset()
    """The modules that were there at the moment before, and have changed since."""
    begins_trial: bool = False


class Models:
    def __init__(self) -> None:
        self._made = 0
        # By module, since `swap_tensors` refuses a parameter to which a weak reference exists.
        self._modules: dict[int, weakref.ref[object]] = {}

    def made(self, module: object) -> None:
        self._made += 1
        if len(self._modules) >= 2 * _MODULES_WATCHED:
            alive = [item for item in self._modules.copy().items() if item[1]() is not None]
            half = _MODULES_WATCHED // 2
            self._modules = dict(alive[:half] + alive[-half:])
        self._modules[self._made] = weakref.ref(module)

    def updates(self) -> dict[int, int]:
        """For each module that is alive, a number that grows as it is trained."""
        return {
            number: count_updates(module)
            for number, reference in self._modules.copy().items()
            if (module := reference()) is not None
        }

    def now(self, earlier: Moment | None) -> Moment:
        """`earlier` is from the last time that the same line set the same seed."""
        if earlier is None or earlier.made == self._made:
            return Moment(self._made)
        updates = self.updates()
        trained = frozenset(
            n for n, count in updates.items() if earlier.updates.get(n, count) != count
        )
        # A trial's model may change on both sides of one seed. One that spans two goes on,
        # and what was made beside it is a loss or a copy for evaluation.
        return Moment(self._made, updates, trained, trained.isdisjoint(earlier.trained))

"""Counts the updates of the program's weights without reading them, or hooking a step."""

from itertools import count

from torchguard.guard.attribution.live_objects import own_attributes
from torchguard.guard.judges.trials import Models
from torchguard.guard.loaders.creation_sites import WeakIdDict
from torchguard.torch_state.private import loaders as private


class WeightUpdates:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._fused: WeakIdDict[int] = WeakIdDict()
        self._numbers = count(-1, -1)
        """Apart from those of modules."""

    def group_added(self, optimizer: object) -> None:
        """A fused optimizer leaves no trace on the parameters, so its own steps are counted."""
        groups = own_attributes(optimizer).get("param_groups", ())
        if not self._fused.get(optimizer) and any(group.get("fused") is True for group in groups):
            self._fused.put(optimizer, next(self._numbers))

    def now(self) -> dict[int, int]:
        updates = self._models.updates()
        for optimizer, number in self._fused.items():
            updates[number] = private.steps_taken(own_attributes(optimizer).get("state", {}))
        return updates


def changed(before: dict[int, int], after: dict[int, int]) -> set[int]:
    return {number for number, updates in after.items() if before.get(number, updates) != updates}

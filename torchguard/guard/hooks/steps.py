"""The first steps of training, during which some rules keep watch. Afterwards they cost nothing."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from torchguard.guard.faults import FaultBarrier
from torchguard.torch_state import private
from torchguard.torch_state.private import optimizers

STEPS = 16
"""Of all optimizers together: enough for one that steps once for every ten steps of another."""
PASSES = 1024
"""The backward passes after which watching ends in any case. Gradients may accumulate for long."""

Watcher = Callable[[Optimizer], None]


class FirstSteps:
    """Callbacks run behind the fault barrier, and never while dynamo traces."""

    def __init__(self, surviving_faults: FaultBarrier) -> None:
        self.is_watching = True
        self._surviving_faults = surviving_faults
        self._steps = self._passes = 0
        self._before: list[Watcher] = []
        self._after: list[Watcher] = []
        self._at_end: list[Callable[[], None]] = []

        def before(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if not torch.compiler.is_compiling() and self.is_watching:
                self._tell(self._before, optimizer, counts=False)

        def after(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if not torch.compiler.is_compiling() and self.is_watching:
                self._tell(self._after, optimizer, counts=True)

        private.hide_from_dynamo(before.__code__)
        private.hide_from_dynamo(after.__code__)
        with surviving_faults:
            self.at_end(optimizers.on_every_step(before, after))

    def watch(self, callback: Watcher, *, before: bool = False) -> None:
        """Call it once after each step. `before` a step, its closure has not run yet."""
        (self._before if before else self._after).append(callback)

    def at_end(self, callback: Callable[[], None]) -> None:
        """Where a watcher removes its hooks. At the latest, it is called at exit."""
        self._at_end.append(callback)

    def count_backward_pass(self) -> None:
        """Ends the watch in a program that trains without an optimizer."""
        self._passes += 1
        if self._passes >= PASSES:
            self.end()

    def end(self) -> None:
        self.is_watching = False
        callbacks, self._at_end, self._before, self._after = self._at_end, [], [], []
        for callback in callbacks:
            with self._surviving_faults:
                callback()

    def _tell(self, watchers: list[Watcher], optimizer: Optimizer, *, counts: bool) -> None:
        with self._surviving_faults:
            if optimizers.is_nested_step(sys._getframe(2), optimizer):
                return
            for watcher in watchers:
                with self._surviving_faults:
                    watcher(optimizer)
            self._steps += counts
            if self._steps >= STEPS:
                self.end()

"""The first steps of training, during which some rules keep watch. Afterwards they cost nothing."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer

from torchguard.guard.hooks.patcher import Patcher
from torchguard.torch_state import private
from torchguard.torch_state.private import optimizers

STEPS = 16
"""Of all optimizers together: enough for one that steps once for every ten steps of another."""
PASSES = 1024
"""The backward passes after which watching ends in any case. Gradients may accumulate for long."""

Watcher = Callable[[Optimizer], None]


class FirstSteps:
    """Callbacks run behind the fault barrier, and never while dynamo traces.

    A compiled step can call nothing without a graph break. It only leaves a mark, and the
    backward passes around it stand in for it, with every optimizer that is alive.
    """

    def __init__(self, patcher: Patcher) -> None:
        self.is_watching = True
        self._surviving_faults = patcher.surviving_faults
        self._steps = self._passes = 0
        self._before: list[Watcher] = []
        self._after: list[Watcher] = []
        self._at_end: list[Callable[[], None]] = []
        self._optimizers: weakref.WeakValueDictionary[int, Optimizer]
        self._optimizers = weakref.WeakValueDictionary()
        self._has_compiled_step = False

        def before(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if not private.is_compiling() and self.is_watching:
                self._stepping(self._before, optimizer, counts=False)

        def after(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if private.is_compiling():
                self._has_compiled_step = True
            elif self.is_watching:
                self._stepping(self._after, optimizer, counts=True)

        def made(caller: object, optimizer: Optimizer) -> None:
            if self.is_watching:
                self._optimizers[id(optimizer)] = optimizer

        def remove() -> None:
            # Compiled code does not call the hooks, and would be compiled again without them.
            if not self._has_compiled_step:
                remove_hooks()

        private.hide_from_dynamo(before.__code__)
        private.hide_from_dynamo(after.__code__)
        patcher.surround(optimizers.PREPARE_OPTIMIZER, before=made)
        with self._surviving_faults:
            remove_hooks = optimizers.on_every_step(before, after)
            self.at_end(remove)

    def watch(self, callback: Watcher, *, before: bool = False) -> None:
        """Call it once after each step, or else at least once `before` it and its closure."""
        (self._before if before else self._after).append(callback)

    def at_end(self, callback: Callable[[], None]) -> None:
        """Where a watcher removes its hooks. At the latest, it is called at exit."""
        self._at_end.append(callback)

    def after_backward_pass(self) -> None:
        """Also ends the watch in a program that trains without an optimizer."""
        self._passes += 1
        for optimizer in list(self._optimizers.values()):
            if self._has_compiled_step:
                self._tell(self._after, optimizer)
            if self._has_compiled_step or self._passes == 1:
                self._tell(self._before, optimizer)
        self._steps += self._has_compiled_step
        if self._steps >= STEPS or self._passes >= PASSES:
            self.end()

    def end(self) -> None:
        self.is_watching = False
        callbacks, self._at_end, self._before, self._after = self._at_end, [], [], []
        for callback in callbacks:
            with self._surviving_faults:
                callback()

    def _stepping(self, watchers: list[Watcher], optimizer: Optimizer, *, counts: bool) -> None:
        with self._surviving_faults:
            if not optimizers.is_nested_step(sys._getframe(2), optimizer):
                self._tell(watchers, optimizer)
                self._steps += counts
                if self._steps >= STEPS:
                    self.end()

    def _tell(self, watchers: list[Watcher], optimizer: Optimizer) -> None:
        for watcher in watchers:
            with self._surviving_faults:
                watcher(optimizer)

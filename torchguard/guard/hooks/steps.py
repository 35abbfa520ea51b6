"""The first steps of training, during which some rules keep watch. Afterwards they cost nothing."""

import weakref
from collections.abc import Callable

from torch.optim import Optimizer

from torchguard.guard.faults import FaultBarrier
from torchguard.guard.hooks.training import TrainingHooks
from torchguard.guard.training_listener import TrainingListener

STEPS = 16
"""Of all optimizers together: enough for one that steps once for every ten steps of another."""
PASSES = 1024
"""The backward passes after which watching ends in any case. Gradients may accumulate for long."""

Watcher = Callable[[Optimizer], None]


class FirstSteps(TrainingListener):
    """Callbacks run behind the fault barrier, and never while dynamo traces.

    A compiled step can call nothing without a graph break. It only leaves a mark, and the
    backward passes around it stand in for it, with every optimizer that is alive.
    """

    def __init__(self, hooks: TrainingHooks, barrier: FaultBarrier) -> None:
        self.is_watching = True
        self._hooks, self._surviving_faults = hooks, barrier
        self._steps = self._passes = 0
        self._before: list[Watcher] = []
        self._after: list[Watcher] = []
        self._at_end: list[Callable[[], None]] = []
        self._optimizers: weakref.WeakValueDictionary[int, Optimizer]
        self._optimizers = weakref.WeakValueDictionary()
        hooks.add(self)
        self.at_end(lambda: hooks.remove(self))

    def watch(self, callback: Watcher, *, before: bool = False) -> None:
        """Call it once after each step, or else at least once `before` it and its closure."""
        (self._before if before else self._after).append(callback)

    def at_end(self, callback: Callable[[], None]) -> None:
        """Where a watcher removes its hooks. At the latest, it is called at exit."""
        self._at_end.append(callback)

    def watch_backward(self, listener: TrainingListener) -> None:
        self._hooks.add(listener)
        self.at_end(lambda: self._hooks.remove(listener))

    def optimizer_made(self, optimizer: Optimizer) -> None:
        self._optimizers[id(optimizer)] = optimizer

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        self._tell(self._before, optimizer)

    def after_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        self._tell(self._after, optimizer)
        self._steps += 1
        if self._steps >= STEPS:
            self.end()

    def after_backward(self) -> None:
        """Also ends the watch in a program that trains without an optimizer."""
        self._passes += 1
        for optimizer in list(self._optimizers.values()):
            if self._hooks.has_compiled_step:
                self._tell(self._after, optimizer)
            if self._hooks.has_compiled_step or self._passes == 1:
                self._tell(self._before, optimizer)
        self._steps += self._hooks.has_compiled_step
        if self._steps >= STEPS or self._passes >= PASSES:
            self.end()

    def end(self) -> None:
        self.is_watching = False
        callbacks, self._at_end, self._before, self._after = self._at_end, [], [], []
        for callback in callbacks:
            with self._surviving_faults:
                callback()

    def _tell(self, watchers: list[Watcher], optimizer: Optimizer) -> None:
        for watcher in watchers:
            with self._surviving_faults:
                watcher(optimizer)

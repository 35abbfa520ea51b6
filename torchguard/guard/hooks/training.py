"""Hooks on optimizers and backward passes, shared by the guard's rules and the tracer."""

import sys
from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer

from torchguard.guard.hooks.patcher import Patcher
from torchguard.guard.training_listener import TrainingListener
from torchguard.torch_state import private
from torchguard.torch_state.private import RUN_BACKWARD, is_compiling, optimizers


class TrainingHooks:
    """They come off with the last listener, and then cost nothing."""

    def __init__(self, patcher: Patcher) -> None:
        self.is_in_backward = False
        """One for all threads: on a GPU, the passes inside the outermost run in others."""
        self.has_compiled_step = self.has_new_compiled_step = False
        """Compiled code can call nothing without a graph break, so it leaves these marks."""
        self._patcher = patcher
        self._listeners: tuple[TrainingListener, ...] = ()
        self._removers: list[Callable[[], None]] = []
        private.hide_from_dynamo(self._tell.__code__)
        with patcher.surviving_faults:
            self._hook_optimizers()
        self._hook_backward()

    def add(self, listener: TrainingListener) -> None:
        self._listeners += (listener,)

    def remove(self, listener: TrainingListener) -> None:
        self._listeners = tuple(each for each in self._listeners if each is not listener)
        while self._removers and not self._listeners:
            self._removers.pop()()

    def _tell(self, method: str, *arguments: object) -> None:
        for listener in self._listeners:
            with self._patcher.surviving_faults:
                getattr(listener, method)(*arguments)

    def _hook_optimizers(self) -> None:
        def stepping(method: str, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            with self._patcher.surviving_faults:
                if self._listeners and not optimizers.is_nested_step(sys._getframe(2), optimizer):
                    self._tell(method, optimizer, any(map(callable, (*args[1:], *kwargs.values()))))

        def before(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if not is_compiling():
                stepping("before_step", optimizer, args, kwargs)

        def after(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if is_compiling():
                self.has_compiled_step = self.has_new_compiled_step = True
            else:
                stepping("after_step", optimizer, args, kwargs)

        private.hide_from_dynamo(before.__code__)
        private.hide_from_dynamo(after.__code__)
        self._patcher.surround(
            optimizers.PREPARE_OPTIMIZER,
            before=lambda caller, optimizer: self._tell("optimizer_made", optimizer),
        )
        remove = optimizers.on_every_step(before, after)
        # Compiled code does not call the hooks, and would be compiled again without them.
        self._removers.append(lambda: None if self.has_compiled_step else remove())

    def _hook_backward(self) -> None:
        home, _, name = RUN_BACKWARD.rpartition(".")
        namespace = vars(private.lookup(home))
        if (original := namespace.get(name)) is None:
            self._patcher.missing.append(RUN_BACKWARD)
            return

        def run(roots: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or self.is_in_backward:
                return original(roots, *args, **kwargs)
            self._tell("before_backward", roots)
            try:
                self.is_in_backward = True
                result = original(roots, *args, **kwargs)
            finally:
                self.is_in_backward = False
            self._tell("after_backward")
            return result

        def remove() -> None:
            if namespace[name] is run:
                namespace[name] = original

        private.hide_from_dynamo(run.__code__, with_callees=False)
        namespace[name] = run
        self._removers.append(remove)

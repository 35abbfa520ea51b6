"""Sees optimizers, their steps, backward passes and the outermost calls of modules."""

import sys
import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Protocol

from torch.nn import Module
from torch.optim import Optimizer

from torchguard.guard.hooks.patcher import Patcher
from torchguard.torch_state import private
from torchguard.torch_state.private import is_compiling, optimizers
from torchguard.torch_state.ranks import loader_worker


class _Listener(Protocol):
    has_compiled_step: bool

    def optimizer_made(self, optimizer: Optimizer) -> None: ...
    def before_call(self, module: Module, arguments: object) -> None: ...
    def after_call(self, outputs: object) -> None: ...
    def before_backward(self, roots: object) -> None: ...
    def before_step(self, optimizer: Optimizer, *, has_closure: bool) -> None: ...
    def after_step(self, optimizer: Optimizer, *, has_closure: bool) -> None: ...


class _Calling(threading.local):
    active = False


class StepHooks:
    """Compiled code that passes through a hook finds only the call that the hook surrounds."""

    def __init__(self, patcher: Patcher, listener: _Listener) -> None:
        self._patcher, self._listener = patcher, listener
        self._is_in_backward = False
        """One for all threads: on a GPU, the passes inside the outermost run in others."""

    def install(self) -> None:
        private.hide_from_dynamo(self._tell.__code__)
        self._hook_optimizers()
        self._hook_backward()
        self._hook_modules()

    def _tell(self, method: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        with self._patcher.surviving_faults:
            if loader_worker() is None:
                method(*args, **kwargs)

    def _hook_optimizers(self) -> None:
        listener = self._listener

        def stepping(method: Any, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            with self._patcher.surviving_faults:
                if not optimizers.is_nested_step(sys._getframe(2), optimizer):
                    has_closure = any(map(callable, (*args[1:], *kwargs.values())))
                    self._tell(method, optimizer, has_closure=has_closure)

        def before(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if not is_compiling():
                stepping(listener.before_step, optimizer, args, kwargs)

        def after(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if is_compiling():
                listener.has_compiled_step = True
            else:
                stepping(listener.after_step, optimizer, args, kwargs)

        private.hide_from_dynamo(before.__code__)
        private.hide_from_dynamo(after.__code__)
        optimizers.on_every_step(before, after, key="torchguard trace")
        self._patcher.surround(
            optimizers.PREPARE_OPTIMIZER,
            before=lambda caller, optimizer: self._tell(listener.optimizer_made, optimizer),
        )

    def _hook_backward(self) -> None:
        home, _, name = private.RUN_BACKWARD.rpartition(".")
        namespace = vars(private.lookup(home))
        if (original := namespace.get(name)) is None:
            return

        def run(roots: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or self._is_in_backward:
                return original(roots, *args, **kwargs)
            self._tell(self._listener.before_backward, roots)
            try:
                self._is_in_backward = True
                return original(roots, *args, **kwargs)
            finally:
                self._is_in_backward = False

        private.hide_from_dynamo(run.__code__, with_callees=False)
        namespace[name] = run

    def _hook_modules(self) -> None:
        # Not a global forward hook, which breaks compiled graphs and leaves the fast paths.
        original, calling, listener = Module.__call__, _Calling(), self._listener

        def counts() -> bool:
            # The calls of other threads come in any order. Those in a backward pass are repeats.
            is_main = threading.get_ident() == threading.main_thread().ident
            return is_main and not self._is_in_backward

        def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or calling.active or not counts():
                return original(module, *args, **kwargs)
            try:
                calling.active = True
                self._tell(listener.before_call, module, (args, kwargs))
                outputs = original(module, *args, **kwargs)
                self._tell(listener.after_call, outputs)
                return outputs
            finally:
                calling.active = False

        private.hide_from_dynamo(counts.__code__)
        private.hide_from_dynamo(call.__code__, with_callees=False)
        Module.__call__ = update_wrapper(call, original)  # type: ignore[method-assign]

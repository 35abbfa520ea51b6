"""A hook on the outermost calls of modules."""

import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from torch.nn import Module

from torchguard.guard.faults import FaultBarrier
from torchguard.guard.hooks.training import TrainingHooks
from torchguard.torch_state.private import hide_from_dynamo, is_compiling


class _Calling(threading.local):
    active = False


def hook_module_calls(
    barrier: FaultBarrier,
    training: TrainingHooks,
    before: Callable[[Module, object], None],
    after: Callable[[object], None],
) -> None:
    """Not a global forward hook, which breaks compiled graphs and leaves the fast paths."""
    original, calling = Module.__call__, _Calling()

    def counts() -> bool:
        # The calls of other threads come in any order. Those in a backward pass are repeats.
        is_main = threading.get_ident() == threading.main_thread().ident
        return is_main and not training.is_in_backward

    def tell(method: Callable[..., None], *arguments: object) -> None:
        with barrier:
            method(*arguments)

    def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or calling.active or not counts():
            return original(module, *args, **kwargs)
        try:
            calling.active = True
            tell(before, module, (args, kwargs))
            outputs = original(module, *args, **kwargs)
            tell(after, outputs)
            return outputs
        finally:
            calling.active = False

    hide_from_dynamo(counts.__code__)
    hide_from_dynamo(tell.__code__)
    hide_from_dynamo(call.__code__, with_callees=False)
    Module.__call__ = update_wrapper(call, original)  # type: ignore[method-assign]

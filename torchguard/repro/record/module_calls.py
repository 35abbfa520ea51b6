"""A hook on the outermost calls of modules."""

import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Protocol

from torch.nn import Module

from torchguard.torch_state.private import calls, hide_from_dynamo, is_compiling

After = Callable[[object], None]


class CallListener(Protocol):
    is_inside_model: bool
    """While it is set, calls are passed on at once."""

    def call_begins(self, module: Module, arguments: object) -> After | None:
        """It never raises. What it returns is given the outputs, or NOT_RETURNED."""


NOT_RETURNED = object()


def hook_module_calls(listener: CallListener) -> None:
    """Not a global forward hook, which breaks compiled graphs and leaves the fast paths."""
    original = Module.__call__
    is_torchs_own = vars(Module).get(calls.CALL) is original

    def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(module, *args, **kwargs)
        # This frame takes the place of torch's, so that modules nest as deep as without it.
        forward = calls.beneath_call(module) if is_torchs_own else original.__get__(module)
        if listener.is_inside_model or not (after := listener.call_begins(module, (args, kwargs))):
            return forward(*args, **kwargs)
        outputs = NOT_RETURNED
        try:
            outputs = forward(*args, **kwargs)
        finally:
            after(outputs)
        return outputs

    hide_from_dynamo(calls.beneath_call.__code__)
    hide_from_dynamo(call.__code__, with_callees=False)
    Module.__call__ = update_wrapper(call, original)  # type: ignore[method-assign]
    if is_torchs_own:
        setattr(Module, calls.CALL, call)


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident

"""Wraps torch's functions so that the program cannot tell."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeAlias

import wrapt

from torchguard.guard.recorder import Recorder
from torchguard.model.errors import Violation
from torchguard.torch_state import private

After: TypeAlias = Callable[[], None]
Hook: TypeAlias = Callable[[FrameType, tuple[Any, ...], dict[str, Any]], After | None]
"""Gets a frame at or below the caller's, and the arguments. May return a step for afterwards."""


class _Wrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """Pickled by name and copied as itself, like the function that it stands for."""

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.__wrapped__.__qualname__

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self


class _Judging(threading.local):
    active = False
    """One call of torch often passes through several hooks. Only the outermost judges it."""


class Patcher:
    def __init__(self, recorder: Recorder) -> None:
        self.surviving_faults = recorder.surviving_faults
        self.missing: list[str] = []
        self._judging = _Judging()

    def patch(self, hook: Hook, name: str, *aliases: str) -> None:
        """Hook the function with this dotted name, and those of `aliases` that are the same."""
        try:
            original = private.lookup(name)
        except AttributeError:
            self.missing.append(name)
            return
        wrapper = self.wrap(original, hook)
        for dotted in (name, *aliases):
            module, _, attribute = dotted.rpartition(".")
            namespace = vars(private.namespace(private.lookup(module)))
            if namespace.get(attribute) is original:
                namespace[attribute] = wrapper

    def wrap(self, function: Any, hook: Hook) -> Any:
        def dispatch(wrapped: Any, instance: object, args: Any, kwargs: Any) -> Any:
            return self.call(hook, wrapped, args, kwargs)

        private.hide_from_dynamo(dispatch.__code__)
        return _Wrapper(function, dispatch)

    def call(self, hook: Hook, function: Any, args: Any, kwargs: Any) -> Any:
        """Call `function`, unless `hook` raises Violation."""
        judging = self._judging
        if judging.active:
            return function(*args, **kwargs)
        judging.active = True
        try:
            after = None
            with self.surviving_faults:
                after = hook(sys._getframe(1), args, kwargs)
            result = function(*args, **kwargs)
            if after is not None:
                with self.surviving_faults:
                    after()
            return result
        except Violation as violation:
            # The traceback should end near the author's line, not deep inside the guard.
            violation.__traceback__ = None
            raise
        finally:
            judging.active = False

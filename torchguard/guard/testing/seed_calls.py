"""Hooks on the seeds of `random` and numpy, and the line that a seed is put down to."""

import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any, TypeAlias

from torchguard.model.findings import Place
from torchguard.process.undo import Undo

RESTORE = object()
"""In place of a seed, for a call that sets a saved state."""
Setting: TypeAlias = Callable[[FrameType, object], Callable[[], None]]
"""Gets the caller's frame and the seed. Returns what to call once the generator is set."""

_RELAYS = frozenset({"torch", "torchguard", "wrapt", *sys.stdlib_module_names})
_PYTEST = frozenset({"_pytest", "pluggy"})


def hook(module: Any, name: str, setting: Setting) -> Undo:
    original = getattr(module, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        seed = next(iter((*args, *kwargs.values())), None) if name == "seed" else RESTORE
        done = setting(sys._getframe(1), seed)
        result = original(*args, **kwargs)
        done()
        return result

    # pickle finds it by these, as when it is a loader's `worker_init_fn`.
    wrapper.__module__, wrapper.__qualname__ = module.__name__, name
    if hasattr(original, "__self__"):
        vars(wrapper)["__self__"] = original.__self__
    setattr(module, name, wrapper)
    return lambda: setattr(module, name, original) if getattr(module, name) is wrapper else None


def hide_hooks_from_dynamo() -> None:
    from torchguard.torch_state import private

    for constant in hook.__code__.co_consts:
        if getattr(constant, "co_name", None) == "wrapper":
            private.hide_from_dynamo(constant)


def calling_line(frame: FrameType | None) -> tuple[Place | None, bool]:
    """The user's nearest line and True, or else that of an installed package and False."""
    installed = None
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _PYTEST:
            break
        if package not in _RELAYS:
            place = Place(frame.f_code.co_filename, frame.f_lineno or 0)
            if "site-packages" not in place.path and "dist-packages" not in place.path:
                return place, True
            installed = installed or place
        frame = frame.f_back
    return installed, False

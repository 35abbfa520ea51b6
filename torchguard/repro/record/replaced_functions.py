"""Puts a hook in the place of a module's built-in function or bound method."""

import copy
import os  # noqa: TID251  # The program's own lists its functions.
from collections.abc import Callable
from types import ModuleType
from typing import Any


class HookedFunction:
    """Unlike a plain function it does not bind as a class attribute, and copies as the original."""

    def __init__(self, module: ModuleType, name: str, hook: Callable[..., Any]) -> None:
        self.__wrapped__ = getattr(module, name)
        self.__module__, self.__doc__ = module.__name__, self.__wrapped__.__doc__
        self._name, self._hook = name, hook

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._hook(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __copy__(self) -> "HookedFunction":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copied = copy.deepcopy(self.__wrapped__, memo)
        return self if copied is self.__wrapped__ else copied

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A method takes its object along, and a function goes by its name."""
        owner = getattr(self.__wrapped__, "__self__", None)
        if owner is None or isinstance(owner, ModuleType):
            return self._name
        return getattr, (owner, self.__wrapped__.__name__)


def replace_function(module: ModuleType, name: str, hook: Callable[..., Any]) -> None:
    """The program's frame is two above the hook's."""
    hooked = HookedFunction(module, name, hook)
    if hooked.__wrapped__ in os.supports_fd:
        os.supports_fd.add(hooked)
    setattr(module, name, hooked)

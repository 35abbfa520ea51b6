"""The shape that `flags`, `seeded` and `allow` share: a context manager that also decorates."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, TypeAlias, TypeVar, cast

from torchguard.process.signals import held

Undo: TypeAlias = Callable[[], None]
F = TypeVar("F", bound=Callable[..., Any])


def not_inlined(function: F) -> F:
    """Mark `function` so that `torch.compile` calls it, and does not trace it into a graph.

    A graph would apply its effects once while compiling, or only after the graph's operations.
    """
    vars(function)["_torchdynamo_disable"] = True
    return function


_entered: ContextVar[tuple[object, ...]] = ContextVar("torchguard_entered", default=())
"""The entries that this thread or task has made, of any scope."""
_ENTRIES_KEPT = 64
"""One that another context ends is never taken out."""


class Scope:
    """Use it in ``with`` or as a decorator. Any thread or task can enter it, also while open."""

    def __init__(self, name: str, apply: Callable[[], Undo]) -> None:
        self._name = name
        self._apply = apply
        self._undo: dict[object, Undo] = {}

    @not_inlined
    def __enter__(self) -> None:
        entry = object()
        try:
            with held:
                self._undo[entry] = self._apply()
                _entered.set((*_entered.get()[-_ENTRIES_KEPT:], entry))
        except BaseException:
            # A signal handler has raised, so `__exit__` will not be called.
            if undo := self._undo.pop(entry, None):
                undo()
            raise

    @not_inlined
    def __exit__(self, *error: object) -> None:
        with held:
            self._end()

    def _end(self) -> None:
        own = _entered.get()
        # A fixture or a generator may end in another context than it began in.
        for entry in reversed((*self._undo.copy(), *own)):
            if undo := self._undo.pop(entry, None):
                _entered.set(tuple(other for other in own if other is not entry))
                undo()
                return

    def __call__(self, function: F) -> F:
        suspends = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if suspends or inspect.isclass(function):
            raise TypeError(
                f"@torchguard.{self._name} would end before the code of {function.__name__} runs;"
                ' use "with" inside it'
            )

        # Each call gets a scope of its own, since threads and tasks may overlap.
        def plain(*args: Any, **kwargs: Any) -> Any:
            with Scope(self._name, self._apply):
                return function(*args, **kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            with Scope(self._name, self._apply):
                return await function(*args, **kwargs)

        wrapper = awaiting if inspect.iscoroutinefunction(function) else plain
        return cast(F, functools.wraps(function)(wrapper))


def decorated_by(frame: FrameType) -> CodeType | None:
    """The code of the function that `frame` runs in a scope, if it is a decorator's wrapper."""
    if frame.f_code not in Scope.__call__.__code__.co_consts:
        return None
    return getattr(inspect.unwrap(frame.f_locals.get("function", len)), "__code__", None)

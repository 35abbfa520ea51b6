"""Context variables in a thread that works for another, as a device's does in a backward pass."""

from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import TypeVar

T = TypeVar("T")

lenders: list[Callable[[], Context | None]] = []
"""Each gives the context of the thread that this one is working for, if it knows of one."""


def own_and_lent(variable: ContextVar[T]) -> list[T]:
    contexts = filter(None, (lender() for lender in lenders))
    return [variable.get(), *(context[variable] for context in contexts if variable in context)]

"""A stack of temporary overrides of global state, which threads and tasks may end in any order."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from torchguard.process import lent_context
from torchguard.process.signals import held
from torchguard.process.undo import Undo
from torchguard.process.unpatched import os
from torchguard.torch_state import private


@dataclass(eq=False)
class Layer:
    apply: Callable[[], Undo]
    undo: Undo
    subject: Hashable
    """Layers with equal subjects save and write the same things."""
    is_open: bool = True


_around: ContextVar[tuple[Layer, ...]] = ContextVar("torchguard_layers", default=())
lent_context.lenders.append(private.context_of_backward_call)
_lock = threading.RLock()  # noqa: TID251


@contextmanager
def exclusively() -> Iterator[None]:
    """Held while layers change. A signal handler may take it again, and a child gets a new one."""
    with held, _lock:
        yield


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()  # noqa: TID251


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Layers:
    """The newest value applies; the oldest has the original. Use it under `exclusively`."""

    def __init__(self) -> None:
        self.open: list[Layer] = []

    def push(self, apply: Callable[[], Undo], subject: Hashable = None) -> Layer:
        layer = Layer(apply, apply(), subject)
        self.open.append(layer)
        _around.set((*(other for other in _around.get() if other.is_open), layer))
        return layer

    def end(self, layer: Layer) -> None:
        layer.is_open = False
        newer = self.open[self.open.index(layer) + 1 :]
        self.open.remove(layer)
        if newer and newer[0].subject == layer.subject:
            # Nothing is written, so the code in the newer scope notices nothing.
            newer[0].undo = layer.undo
        else:
            beneath(newer, layer.undo)

    def are_all_elsewhere(self) -> bool:
        """Whether some are open, and none of them around the calling thread or task."""
        around = (layer for layers in lent_context.own_and_lent(_around) for layer in layers)
        return bool(self.open) and not any(layer in self.open for layer in around)


def beneath(layers: list[Layer], change: Callable[[], object]) -> None:
    """Make `change` as if it had come before `layers`."""
    for layer in reversed(layers):
        layer.undo()
    try:
        change()
    finally:
        for layer in layers:
            layer.undo = layer.apply()

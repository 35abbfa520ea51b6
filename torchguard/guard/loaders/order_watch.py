"""Watches one pass over a loader: the order that it gets, and the models that it trains."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchguard.guard.faults import FaultBarrier
from torchguard.guard.loaders.weight_updates import WeightUpdates, changed
from torchguard.process.unpatched import os
from torchguard.torch_state.private import hide_from_dynamo
from torchguard.torch_state.private import loaders as private

_WATCHED_BATCHES = 256
_KEPT_ITEMS = 64


class OrderWatch:
    """Replaces two methods of one iterator, and unhooks itself once it has seen enough."""

    def __init__(
        self,
        iterator: object,
        updates: WeightUpdates,
        barrier: FaultBarrier,
        seen: Callable[[], None],
    ) -> None:
        self.batches: list[int] = []
        """A hash of the indices of each."""
        self.items: list[int] = []
        self.taken = 0
        """Fewer than `batches` where workers read ahead."""
        self.trained: set[int] = set()
        self.at_start = updates.now()
        self.at_end: dict[int, int] | None = None
        self._may_train = self._is_watching = True
        self._has_built_graphs = False
        self._graph_nodes = private.graph_nodes_made()
        self._updates, self._barrier, self._seen = updates, barrier, seen
        self._iterator, self._pid = weakref.ref(iterator), os.getpid()
        vars(iterator).update({private.NEXT_INDEX: self._index, private.NEXT_DATA: self._data})
        self._finalizer = weakref.finalize(iterator, self.end)
        self._finalizer.atexit = False

    def is_evaluation(self) -> bool:
        """There is a model, and the loop kept autograd away from it."""
        is_idle = bool(self.at_start) and not (self.trained or self._has_built_graphs)
        return is_idle or not self._may_train

    def end(self) -> None:
        with self._barrier:
            # A forked worker has a copy of this, and must not judge it.
            if self.at_end is None and os.getpid() == self._pid:
                self._finalizer.detach()
                self.at_end = self._updates.now()
                self._unhook()

    def _index(self) -> Any:
        iterator = self._iterator()
        indices = getattr(type(iterator), private.NEXT_INDEX)(iterator)
        with self._barrier:
            if (numbers := _numbers(indices)) is None:
                self.batches.clear()
                self._unhook()
            else:
                self.batches.append(hash(numbers))
                self.items += numbers[: _KEPT_ITEMS - len(self.items)]
        return indices

    def _data(self) -> Any:
        iterator = self._iterator()
        if self.taken.bit_count() == 1:
            self._look()
        try:
            batch = getattr(type(iterator), private.NEXT_DATA)(iterator)
        except StopIteration:
            self._look()
            self.end()
            raise
        self.taken += 1
        return batch

    def _look(self) -> None:
        """Only while the program asks for a batch: what it does after its loop is no part of it."""
        with self._barrier:
            self._may_train &= torch.is_grad_enabled()
            self._has_built_graphs |= private.graph_nodes_made() != self._graph_nodes
            self.trained = self.trained or changed(self.at_start, self._updates.now())
            if self.taken >= _WATCHED_BATCHES:
                self._unhook()

    def _unhook(self) -> None:
        if self._is_watching:
            self._is_watching = False
            if (iterator := self._iterator()) is not None:
                vars(iterator).pop(private.NEXT_INDEX, None)
                vars(iterator).pop(private.NEXT_DATA, None)
            self._seen()


def _numbers(indices: Any) -> tuple[int, ...] | None:
    numpy = sys.modules.get("numpy")
    numbers = []
    for index in indices if type(indices) is list else [indices]:
        kind = type(index)
        is_tensor = kind is torch.Tensor and index.is_cpu and index.ndim == 0
        if not (kind is int or is_tensor or (numpy and issubclass(kind, numpy.integer))):
            return None
        numbers.append(index if kind is int else index.item())
    return tuple(numbers)


for _method in vars(OrderWatch).values():
    if hasattr(_method, "__code__"):
        hide_from_dynamo(_method.__code__)

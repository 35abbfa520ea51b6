"""Finds the weights that no optimizer accounts for: those that a program changes or saves."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any

import wrapt
from torch import Tensor
from torch.nn import Module

from torchguard.guard.hooks.patcher import Patcher
from torchguard.repro.record.modules import LiveModules, tree_of
from torchguard.repro.record.nested_tensors import members_of
from torchguard.torch_state.private import calls, native
from torchguard.torch_state.tensor_sums import TensorSum

_DEEPEST = 6


class WeightWatch:
    """It goes by the values: a change through `.data` leaves no other mark."""

    def __init__(self, modules: LiveModules) -> None:
        self._modules = modules
        self._optimized: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._bare: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._hashes: dict[object, tuple[weakref.ref[Any], int]] = {}
        """By a module's id and the name, since a buffer may be replaced; or by a tensor's id."""

    def optimized(self) -> list[Tensor]:
        return list(self._optimized.values())

    def leave_to_optimizer(self, parameters: list[Tensor]) -> None:
        for parameter in parameters:
            if id(parameter) not in self._optimized:
                self._optimized[id(parameter)] = parameter

    def follow(self, leaves: list[Tensor]) -> None:
        """Weights need not belong to a module."""
        held = {id(t) for module in self._modules.all() for _, t, _ in calls.state_of(module)}
        new = [leaf for leaf in leaves if id(leaf) not in held and id(leaf) not in self._bare]
        self._bare.update({id(leaf): leaf for leaf in new})
        self._read([(id(leaf), leaf, leaf, False) for leaf in new])

    def first_sight(self, model: Module) -> list[Tensor]:
        """Those of its tensors that had not been read yet."""
        entries = [e for _, module in tree_of(model) for e in self._state(module)]
        new = [entry for entry in entries if self._last_hash(entry[0], entry[1]) is None]
        self._read(new)
        return _distinct([tensor for _, _, tensor, _ in new])

    def changed(self) -> tuple[list[Tensor], list[Tensor]]:
        """The parameters, and the buffers, that are not as they were when last read."""
        entries = [entry for module in self._modules.all() for entry in self._state(module)]
        held = {id(tensor) for _, _, tensor, _ in entries}
        entries += [
            (key, tensor, tensor, False)
            for key, tensor in list(self._bare.items())
            if key not in held and key not in self._optimized
        ]
        self._hashes = {key: last for key, last in self._hashes.items() if last[0]() is not None}
        found = list(self._read(entries))
        return (
            _distinct([tensor for tensor, is_buffer in found if not is_buffer]),
            _distinct([tensor for tensor, is_buffer in found if is_buffer]),
        )

    def weights_in(self, saved: object) -> list[Tensor]:
        """Not the timings, counters and RNG states beside them: weights have a model's shapes."""
        with native.DisableTorchFunction():
            known = [t for module in self._modules.all() for _, t, _ in calls.state_of(module)]
            shapes = {t.shape for t in (*known, *self.optimized()) if not t.is_nested}
            return list(_weights_in([saved], shapes, _DEEPEST))

    def _state(self, module: Module) -> list[tuple[object, object, Tensor, bool]]:
        return [
            ((id(module), name), module, tensor, is_buffer)
            for name, tensor, is_buffer in calls.state_of(module)
            if id(tensor) not in self._optimized
        ]

    def _last_hash(self, key: object, owner: object) -> int | None:
        last = self._hashes.get(key)
        return last[1] if last and last[0]() is owner else None

    def _read(
        self, entries: list[tuple[object, object, Tensor, bool]]
    ) -> list[tuple[Tensor, bool]]:
        if not entries:
            return []
        names = [str(index) for index in range(len(entries))]
        hashes, changed = TensorSum().add([entry[2] for entry in entries], names).parts(), []
        for name, (key, owner, tensor, is_buffer) in zip(names, entries, strict=True):
            if (now := hashes.get(name)) is not None:
                if self._last_hash(key, owner) not in (None, now):
                    changed.append((tensor, is_buffer))
                self._hashes[key] = weakref.ref(owner), now
        return changed


def _distinct(tensors: list[Tensor]) -> list[Tensor]:
    return list({id(tensor): tensor for tensor in tensors}.values())


def _weights_in(items: list[Any], shapes: set[Any], depth: int) -> Iterator[Tensor]:
    tensors = [item for item in items if issubclass(type(item), Tensor) and not item.is_nested]
    fitting = [t for t in tensors if t.is_floating_point() and t.shape in shapes and t.numel() > 1]
    # A list of timings may be as long as a bias, but has no matrix of weights beside it.
    if any(tensor.dim() > 1 for tensor in fitting):
        yield from fitting
    for item in items if depth else ():
        if issubclass(type(item), Module):
            inner = [t for _, each in tree_of(item) for _, t, _ in calls.state_of(each)]
        elif issubclass(type(item), list | tuple):
            inner = [each for each in item if type(each) not in (int, float, str)]
        else:
            inner = [member for _, member in members_of(item)]
        yield from _weights_in(inner, shapes, depth - 1)


def on_save(patcher: Patcher, notice: Callable[[object], None]) -> None:
    """`notice` is given what torch or safetensors is about to write."""
    for name in calls.SAVE:
        patcher.surround(name, before=lambda caller, saved, *args, **kwargs: notice(saved))

    def attach(module: Any) -> None:
        original = module.save_file

        @wraps(original)
        def save_file(tensors: object, *args: Any, **kwargs: Any) -> Any:
            with patcher.surviving_faults:
                notice(tensors)
            return original(tensors, *args, **kwargs)

        module.save_file = save_file

    def attach_if_known(module: Any) -> None:
        with suppress(AttributeError):
            attach(module)

    wrapt.register_post_import_hook(attach_if_known, "safetensors.torch")

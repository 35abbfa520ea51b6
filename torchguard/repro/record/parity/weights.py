"""Sketches parameters, buffers and gradients, by name."""

import math
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torchguard.repro.protocol.sketches import TensorEntry
from torchguard.repro.protocol.trace import Precision
from torchguard.repro.record.modules import LiveModules
from torchguard.repro.record.parity import sketching
from torchguard.repro.record.parity.lifting import widen_in_place
from torchguard.torch_state.private import calls, precision
from torchguard.torch_state.private.tensors import Unseen, gradients_of

Entries = dict[str, TensorEntry]


class WeightSketcher:
    """It covers every live module, so also an average that no optimizer updates."""

    def __init__(self, modules: LiveModules, asked: Precision) -> None:
        self._modules, self._precision = modules, asked
        self._bare: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._buckets: dict[str, Tensor] = {}
        self._last: dict[str, list[float]] = {}

    def follow(self, tensors: Sequence[Tensor]) -> None:
        """Weights need not belong to a module."""
        self._bare.update({id(tensor): tensor for tensor in tensors})

    def first_sight(self) -> Entries:
        entries = {}
        for name, tensor, is_buffer in self._named():
            if name in self._last:
                continue
            if self._precision != "own":
                widen_in_place(tensor)
            with Unseen():
                if (values := sketching.values_of(tensor)) is None:
                    continue
                if tensor.requires_grad and self._precision != "own":
                    self._buckets[name] = sketching.buckets_of(values)
            if not is_buffer:
                self._shake(tensor, 0)
            if entry := self._entry(name, tensor, is_buffer):
                entries[name], self._last[name] = entry, entry["by_place"]
        return entries

    def changes(self) -> Entries:
        entries = {}
        for name, tensor, is_buffer in self._named():
            if name in self._last and (entry := self._entry(name, tensor, is_buffer, True)):
                entries[name], self._last[name] = entry, entry["by_place"]
        return entries

    def gradients(self, parameters: Sequence[Tensor], scale: float = 1.0) -> Entries:
        wanted = dict(zip(map(id, parameters), gradients_of(list(parameters)), strict=True))
        entries = {}
        for name, tensor, _ in self._named():
            gradient = wanted.get(id(tensor))
            if gradient is not None and (entry := self._entry(name, gradient, False)):
                entries[name] = _divided(entry, scale)
        return entries

    def shake_weights(self, parameters: Sequence[Tensor], step: int) -> None:
        for parameter in parameters:
            self._shake(parameter, 2 * step)

    def shake_gradients(self, parameters: Sequence[Tensor], step: int) -> None:
        """One that is zero on paper, as a bias's before a norm, is all rounding of larger ones."""
        if self._precision != "shaken":
            return
        gradients = [each for each in gradients_of(list(parameters)) if each is not None]
        with Unseen():
            found = [v for each in gradients if (v := sketching.values_of(each)) is not None]
            squares = sum(sketching.cleaned(values)[1] for values in found)
        typical = math.sqrt(squares / max(1, sum(values.numel() for values in found)))
        for gradient in gradients:
            self._shake(gradient, 2 * step + 1, typical)

    def _shake(self, tensor: Tensor, seed: int, least: float = 0.0) -> None:
        if self._precision == "shaken":
            with Unseen():
                values = sketching.values_of(tensor)
                if values is not None and values.dtype is torch.float64 and values.numel():
                    with torch.inference_mode(values.is_inference()):
                        sketching.shake(values.data, seed, least)

    def _named(self) -> Iterator[tuple[str, Tensor, bool]]:
        held = {id(t): (t, b) for m in self._modules.all() for _, t, b in calls.state_of(m)}
        held |= {key: (t, False) for key, t in list(self._bare.items()) if key not in held}
        with Unseen():
            found = [(t, b) for t, b in held.values() if t.is_floating_point() or t.is_complex()]
        seen = Counter[str]()
        names = self._modules.names_of([tensor for tensor, _ in found])
        for name, (tensor, is_buffer) in zip(names, found, strict=True):
            seen[name] += 1
            yield name if seen[name] == 1 else f"{name} #{seen[name]}", tensor, is_buffer

    def _entry(
        self, name: str, tensor: Tensor, is_buffer: bool, if_changed: bool = False
    ) -> TensorEntry | None:
        is_shard = precision.is_distributed(tensor)
        where, copies = precision.placement_of(tensor) if is_shard else ((), 1)
        with Unseen():
            if (values := sketching.values_of(tensor)) is None:
                return None
            values, _, is_finite = sketching.cleaned(values)
            whole = sketching.in_whole(values, tensor.shape, where) if is_shard else values
            by_place = [number / copies for number in sketching.by_place(whole)]
            # Every rank must tell of its shard, changed or not.
            if if_changed and not is_shard and by_place == self._last[name] and is_finite:
                return None
            buckets = self._buckets.get(name)
            fits = buckets is not None and buckets.numel() == values.numel()
            by_value = sketching.by_value(values, buckets) if buckets is not None and fits else []
            return {
                "shape": list(tensor.shape),
                "by_place": by_place,
                "by_value": [number / copies for number in by_value],
                "is_buffer": is_buffer,
                "is_shard": is_shard,
                "is_finite": is_finite,
            }


def _divided(entry: TensorEntry, scale: float) -> TensorEntry:
    entry["by_place"] = [number / scale for number in entry["by_place"]]
    entry["by_value"] = [number / scale for number in entry["by_value"]]
    return entry

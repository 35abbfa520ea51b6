"""A digest of a sample of a dataset, taken without running any of its code."""

import sys
from typing import Any

import torch

from torchguard.guard.attribution.reachable import PLAIN, reachable
from torchguard.torch_state.fingerprints import digest

_ITEM_LIMIT = 32


def sample_digest(dataset: object) -> str:
    """Equal for the same data in two processes, and likely to differ for other data."""
    return digest([_sample(value) for _, value in reachable({"": dataset})])


def _sample(value: Any) -> object:
    kind = type(value)
    numpy = sys.modules.get("numpy")
    if kind in PLAIN:
        return value[-200:] if kind in (str, bytes) else hex(value) if kind is int else value
    if kind is torch.Tensor:
        is_readable = value.layout is torch.strided and not (value.is_meta or value.is_nested)
        return _spread(value.detach()) if is_readable else None
    if numpy and kind in (numpy.ndarray, numpy.memmap):
        if value.dtype.kind == "O":
            return [item for item in value.flat[:_ITEM_LIMIT] if type(item) in PLAIN]
        return None if value.dtype.hasobject else _spread(value)
    if numpy and kind.__module__ == "numpy" and issubclass(kind, numpy.number):
        return value.item()
    return len(value) if kind in (list, tuple, dict, set) else kind.__name__


def _spread(array: Any) -> object:
    """The shape, and a few values from all over."""
    counts = (16, 4, 4, 4, *[1] * array.ndim)
    steps = (size // count + 1 for size, count in zip(array.shape, counts, strict=False))
    return tuple(array.shape), array[(*(slice(0, None, step) for step in steps), ...)].tolist()

"""Finds the tensors in what a module is given or returns, and those of an optimizer."""

import dataclasses
import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple
from zlib import crc32

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from torchguard.torch_state.private.tensors import Unseen

_DEEPEST = 6
_NUMBERS = (bool, int, float)


class NestedTensor(NamedTuple):
    tensor: Tensor
    path: str
    """Such as "[0].logits"."""
    place: int
    """Stands for its positions in sequences. Keys are names, and so do not count."""
    is_foreign: bool = False
    """A copy of an array or of numbers."""


def tensors_in(value: Any, *, opens_objects: bool = False) -> list[NestedTensor]:
    """With copies of numpy's arrays."""
    return list(_walk(value, "", 0, _DEEPEST, opens_objects))


def results_in(outputs: Any) -> list[NestedTensor]:
    """Plain numbers count only where they are all that is returned: else they may be timings."""
    if found := tensors_in(outputs) or tensors_in(outputs, opens_objects=True):
        return found
    if type(outputs) in (*_NUMBERS, list):
        with Unseen(), suppress(TypeError, ValueError, RuntimeError, OverflowError):
            numbers = torch.tensor(outputs, dtype=torch.float64, device="cpu")
            return [NestedTensor(numbers, "", 0, True)]
    return []


def _walk(value: Any, path: str, place: int, depth: int, opens: bool) -> Iterator[NestedTensor]:
    kind, numpy = type(value), sys.modules.get("numpy")
    if issubclass(kind, Tensor):
        yield NestedTensor(value, path, place)
    elif numpy and issubclass(kind, numpy.ndarray | numpy.generic):
        if value.dtype.kind in "biufc" and (copy := _as_tensor(numpy, value)) is not None:
            yield NestedTensor(copy, path, place, True)
    elif depth and issubclass(kind, (tuple, list, deque)):
        for index, item in enumerate(value):
            if type(item) not in _NUMBERS:
                within = crc32(b"%d" % index, place)
                yield from _walk(item, f"{path}[{index}]", within, depth - 1, opens)
    elif depth:
        for key, item in members_of(value, opens_objects=opens):
            name = key if type(key) is str and key.isidentifier() else "item"
            yield from _walk(item, f"{path}.{name}", place, depth - 1, opens)


def _as_tensor(numpy: Any, array: Any) -> Tensor | None:
    with Unseen(), warnings.catch_warnings(action="ignore"), suppress(TypeError, ValueError):
        return torch.from_numpy(numpy.array(array, order="C"))
    return None


def members_of(value: Any, *, opens_objects: bool = False) -> Iterable[tuple[object, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        return list(dict.items(value))
    if (
        issubclass(kind, Mapping)
        and type(data := getattr(value, "__dict__", {}).get("data")) is dict
    ):
        # Another mapping may compute its values. A UserDict, such as a tokenizer's, has `data`.
        return list(data.items())
    if dataclasses.is_dataclass(kind):
        return [
            (field.name, getattr(value, field.name, None)) for field in dataclasses.fields(kind)
        ]
    if any(base.__name__ in ("Distribution", "SimpleNamespace") for base in kind.__mro__) or (
        opens_objects and not issubclass(kind, (Module, ModuleType, type, torch.fx.Proxy))
    ):
        return list(getattr(value, "__dict__", {}).items())
    return ()


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]

"""Finds the tensors in what a module is given or returns, and those of an optimizer."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

_DEEPEST = 6


def tensors_in(value: Any, depth: int = _DEEPEST) -> Iterator[Tensor]:
    kind = type(value)
    if issubclass(kind, Tensor):
        yield value
    elif depth:
        for item in _items(value, kind):
            yield from tensors_in(item, depth - 1)


def _items(value: Any, kind: type) -> Any:
    if issubclass(kind, (tuple, list)):
        return value
    if issubclass(kind, dict):
        return dict.values(value)
    if issubclass(kind, Mapping):
        # Another mapping may compute its values. A UserDict, such as a tokenizer's, has `data`.
        return [getattr(value, "__dict__", {}).get("data")]
    if dataclasses.is_dataclass(kind):
        return [getattr(value, field.name, None) for field in dataclasses.fields(kind)]
    if any(base.__name__ in ("Distribution", "SimpleNamespace") for base in kind.__mro__):
        return list(vars(value).values())
    return ()


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]

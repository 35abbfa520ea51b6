"""Looks into a dataset, within bounds and without running any of its code."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import torch

from torchguard.guard.attribution.live import own_attributes
from torchguard.guard.attribution.origins import Origin, origin_of
from torchguard.torch_state.fingerprints import digest

_OBJECT_LIMIT = 2000
_ITEM_LIMIT = 32
_ATTRIBUTE_LIMIT = 128
_PLAIN = frozenset({type(None), bool, int, float, str, bytes, range})


def reachable(roots: dict[str, object], *, through_code: bool) -> Iterator[tuple[str, Any]]:
    """What `roots` hold, nearest first, each with the expression that leads to it."""
    queue = deque(roots.items())
    seen: dict[int, object] = {}
    for _ in range(_OBJECT_LIMIT):
        if not queue:
            return
        name, value = queue.popleft()
        yield name, value
        if type(value) in _PLAIN or id(value) in seen or len(queue) > _OBJECT_LIMIT:
            continue
        seen[id(value)] = value
        # Another thread may change a container, and a C type may refuse to show its fields.
        with suppress(RuntimeError, AttributeError, TypeError, ValueError):
            if through_code:
                queue.extend(p for p in _held(name, value) if type(p[1]) not in _PLAIN)
                queue.extend(_used_by_code(name, value))
            else:
                queue.extend(_held(name, value))


def sample_digest(dataset: object) -> str:
    """Equal for the same data in two processes, and likely to differ for other data."""
    return digest([_sample(value) for _, value in reachable({"": dataset}, through_code=False)])


def _held(name: str, value: Any) -> Iterator[tuple[str, object]]:
    # Not isinstance, which would ask the object for its __class__.
    kind = type(value)
    if issubclass(kind, (type, ModuleType, FunctionType, torch.Tensor)):
        return
    if issubclass(kind, dict):
        for key, item in islice(dict.items(value), _ITEM_LIMIT):
            yield f"{name}[{repr(key) if type(key) in _PLAIN else '...'}]", item
    for sequence in (list, tuple):
        if issubclass(kind, sequence):
            size = sequence.__len__(value)
            for index in range(0, size, size // _ITEM_LIMIT + 1):
                yield f"{name}[{index}]", sequence.__getitem__(value, index)
    for key, item in islice(own_attributes(value).items(), _ATTRIBUTE_LIMIT):
        if type(key) is str:
            yield f"{name}.{key}", item
    for base in kind.__mro__:
        if "__slots__" in vars(base) or base is partial:
            for key, slot in vars(base).items():
                if type(slot) is MemberDescriptorType:
                    with suppress(AttributeError):
                        yield f"{name}.{key}", slot.__get__(value)


def _used_by_code(name: str, value: Any) -> Iterator[tuple[str, object]]:
    """Class attributes, and the variables that the user's functions refer to."""
    kind = type(value)
    if kind in (MethodType, BuiltinMethodType):
        yield f"{name}.__self__", value.__self__
    elif kind is FunctionType:
        code = value.__code__
        if origin_of(code.co_filename) is Origin.USER:
            yield from _named_in(value.__globals__, code.co_names)
            yield from ((f"a default of {code.co_name}", v) for v in value.__defaults__ or ())
            for variable, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                yield variable, cell.cell_contents
    elif issubclass(kind, type):
        for base in filter(_is_users, value.__mro__):
            for key, item in islice(vars(base).items(), _ATTRIBUTE_LIMIT):
                yield f"{base.__name__}.{key}", item
    elif _is_users(kind):
        yield kind.__name__, kind


def _named_in(variables: dict[str, Any], names: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    """The variables with these names, and for ``module.name`` those of the user's modules."""
    for name in filter(variables.__contains__, names):
        yield name, (value := variables[name])
        inside = vars(value) if type(value) is ModuleType else {}
        if type(file := inside.get("__file__")) is str and origin_of(file) is Origin.USER:
            yield from ((f"{name}.{key}", inside[key]) for key in names if key in inside)


def _is_users(kind: type) -> bool:
    module = vars(kind).get("__module__")
    if type(module) is not str:
        return False
    file = own_attributes(sys.modules.get(module)).get("__file__")
    return origin_of(file) is Origin.USER if type(file) is str else module == "__main__"


def _sample(value: Any) -> object:
    kind = type(value)
    numpy = sys.modules.get("numpy")
    if kind in _PLAIN:
        return value[-200:] if kind in (str, bytes) else hex(value) if kind is int else value
    if kind is torch.Tensor:
        is_readable = value.layout is torch.strided and not (value.is_meta or value.is_nested)
        return _spread(value.detach()) if is_readable else None
    if numpy and kind in (numpy.ndarray, numpy.memmap):
        if value.dtype.kind == "O":
            return [item for item in value.flat[:_ITEM_LIMIT] if type(item) in _PLAIN]
        return None if value.dtype.hasobject else _spread(value)
    if numpy and kind.__module__ == "numpy" and issubclass(kind, numpy.number):
        return value.item()
    return len(value) if kind in (list, tuple, dict, set) else kind.__name__


def _spread(array: Any) -> object:
    """The shape, and a few values from all over."""
    counts = (16, 4, 4, 4, *[1] * array.ndim)
    steps = (size // count + 1 for size, count in zip(array.shape, counts, strict=False))
    return tuple(array.shape), array[(*(slice(0, None, step) for step in steps), ...)].tolist()

"""Lists the objects that an object holds or its code names, without running any of that code."""

import sys
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import torch

from torchguard.guard.attribution.frames import CodeKind, kind_of_code
from torchguard.guard.attribution.live_objects import own_attributes

_OBJECT_LIMIT = 2000
_ITEM_LIMIT = 32
_ATTRIBUTE_LIMIT = 128
PLAIN = frozenset({type(None), bool, int, float, str, bytes, range})


def reachable(
    roots: dict[str, object], code_of: Collection[CodeKind] = ()
) -> Iterator[tuple[str, Any]]:
    """What `roots` hold, nearest first, each with the expression that leads to it.

    It also follows the names in the functions and classes whose origin is among `code_of`.
    """
    queue = deque(roots.items())
    seen: dict[int, object] = {}
    for _ in range(_OBJECT_LIMIT):
        if not queue:
            return
        name, value = queue.popleft()
        yield name, value
        if type(value) in PLAIN or id(value) in seen or len(queue) > _OBJECT_LIMIT:
            continue
        seen[id(value)] = value
        # Another thread may change a container, and a C type may refuse to show its fields.
        with suppress(RuntimeError, AttributeError, TypeError, ValueError):
            if code_of:
                queue.extend(p for p in _held(name, value) if type(p[1]) not in PLAIN)
                queue.extend(_used_by_code(name, value, code_of))
            else:
                queue.extend(_held(name, value))


def _held(name: str, value: Any) -> Iterator[tuple[str, object]]:
    # Not isinstance, which would ask the object for its __class__.
    kind = type(value)
    if issubclass(kind, (type, ModuleType, FunctionType, torch.Tensor)):
        return
    if issubclass(kind, dict):
        for key, item in islice(dict.items(value), _ITEM_LIMIT):
            yield f"{name}[{repr(key) if type(key) in PLAIN else '...'}]", item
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


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that it names, in its lambdas and comprehensions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from names_in(constant)


def _used_by_code(
    name: str, value: Any, code_of: Collection[CodeKind]
) -> Iterator[tuple[str, object]]:
    """Class attributes, and the variables that functions refer to."""
    kind = type(value)
    if kind in (MethodType, BuiltinMethodType):
        yield f"{name}.__self__", value.__self__
    elif kind in (staticmethod, classmethod):
        yield name, value.__func__
    elif kind is FunctionType:
        code = value.__code__
        yield name, own_attributes(value).get("__wrapped__")
        if kind_of_code(code.co_filename) in code_of:
            yield from _named_in(value.__globals__, tuple(dict.fromkeys(names_in(code))), code_of)
            yield from ((f"a default of {code.co_name}", v) for v in value.__defaults__ or ())
            for variable, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                yield variable, cell.cell_contents
    elif issubclass(kind, type):
        for base in (base for base in value.__mro__ if _class_origin(base) in code_of):
            for key, item in islice(vars(base).items(), _ATTRIBUTE_LIMIT):
                yield f"{base.__name__}.{key}", item
    elif _class_origin(kind) in code_of:
        yield kind.__name__, kind


def _named_in(
    variables: dict[str, Any], names: tuple[str, ...], code_of: Collection[CodeKind]
) -> Iterator[tuple[str, object]]:
    """The variables with these names, the modules that it imports itself, and ``module.name``."""
    for name in names:
        if (value := variables.get(name, sys.modules.get(name))) is None:
            continue
        yield name, value
        inside = own_attributes(value) if issubclass(type(value), ModuleType) else {}
        if type(file := inside.get("__file__")) is str and kind_of_code(file) in code_of:
            yield from ((f"{name}.{key}", inside[key]) for key in names if key in inside)


def _class_origin(kind: type) -> CodeKind | None:
    module = vars(kind).get("__module__")
    if type(module) is not str:
        return None
    if type(file := own_attributes(sys.modules.get(module)).get("__file__")) is str:
        return kind_of_code(file)
    return CodeKind.USER if module == "__main__" else None

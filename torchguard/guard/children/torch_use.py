"""Whether a child's work uses torch, which it may have imported only with the main module.

Tensor operations are not hooked, so this follows the names in the work's code and the objects that
it was given. It runs none of the program's code.
"""

import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torchguard.guard.attribution.live import own_attributes

_OBJECTS_SEARCHED = 4000
_ITEMS_SEARCHED = 32
_STANDARD_LIBRARY = sys.stdlib_module_names


def leads_to_torch(work: object) -> bool:
    waiting, seen = deque([work]), {id(work): work}
    while waiting and len(seen) < _OBJECTS_SEARCHED:
        thing = waiting.popleft()
        home = _home(thing)
        package = home.partition(".")[0]
        if package == "torchguard" or home.startswith("torch.multiprocessing"):
            continue
        if package == "torch":
            return True
        for part in _parts(thing, follow_code=package not in _STANDARD_LIBRARY):
            if id(part) not in seen:
                seen[id(part)] = part
                waiting.append(part)
    return False


def _home(thing: Any) -> str:
    kind = type(thing)
    if issubclass(kind, ModuleType):
        return str(own_attributes(thing).get("__name__"))
    is_named = kind in (FunctionType, BuiltinFunctionType) or issubclass(kind, type)
    return str((thing if is_named else kind).__module__)


def _parts(thing: Any, *, follow_code: bool) -> Iterator[object]:
    kind = type(thing)
    if kind in (list, tuple, dict):
        yield from islice(thing.values() if kind is dict else thing, _ITEMS_SEARCHED)
    elif kind is partial:
        yield from (thing.func, thing.args, thing.keywords)
    elif kind is MethodType:
        yield from (thing.__func__, thing.__self__)
    elif kind in (staticmethod, classmethod):
        yield thing.__func__
    elif kind is FunctionType:
        yield from (own_attributes(thing).copy(), thing.__defaults__)
        if follow_code:
            yield from _named_by(thing)
    elif issubclass(kind, type):
        if follow_code:
            yield from (*thing.__bases__, *vars(thing).values())
    elif not issubclass(kind, ModuleType):
        yield from (kind, own_attributes(thing).copy())


def _named_by(function: FunctionType) -> Iterator[object]:
    names = set(_names(function.__code__))
    for name in names:
        value = function.__globals__.get(name, sys.modules.get(name))
        yield value
        if issubclass(type(value), ModuleType):
            members = own_attributes(value)
            yield from (members[member] for member in names if member in members)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)

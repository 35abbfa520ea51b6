"""Reads the program's objects and variables without running its code or keeping them alive."""

import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from inspect import CO_OPTIMIZED
from itertools import chain, compress, islice, starmap
from types import (
    AsyncGeneratorType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

MISSING = object()
CONTAINERS = (list, tuple, set, frozenset, deque, dict)

_FRAME_OF = {GeneratorType: "gi_frame", CoroutineType: "cr_frame", AsyncGeneratorType: "ag_frame"}
_CLEANUP_LISTS = {
    ("contextlib", "_BaseExitStack"): "_exit_callbacks",
    ("unittest.case", "TestCase"): "_cleanups",
    ("_pytest.monkeypatch", "MonkeyPatch"): "_setattr",
    ("_pytest.fixtures", "FixtureDef"): "_finalizers",
    ("_pytest.fixtures", "FixtureRequest"): "_fixture_defs",
    ("_pytest.python", "Function"): "_request",
}
_ITEMS_BY_LEVEL = (128, 16, 8)
_WRAPPERS = 8


class GlobalsHandle:
    """Finds a module's globals again. A dictionary cannot be referred to weakly."""

    def __init__(self, module_globals: dict[str, Any]) -> None:
        self._name, self._id = str(module_globals.get("__name__")), id(module_globals)

    def get(self) -> dict[str, Any]:
        """Only the name is left once the module is neither imported nor running."""
        found = own_attributes(sys.modules.get(self._name))
        frame: FrameType | None = sys._getframe(1)
        while id(found) != self._id and frame is not None:
            found, frame = frame.f_globals, frame.f_back
        return found if id(found) == self._id else {"__name__": self._name}


def locals_of(frame: FrameType) -> dict[str, Any]:
    code, snapshot = frame.f_code, frame.f_locals
    if not code.co_flags & CO_OPTIMIZED:
        return {}
    found = dict(snapshot)
    # Before Python 3.13 the frame keeps the snapshot, and with it what the function goes on to
    # delete. It is left alone if `locals()` has handed it out, or if a debugger may write it back.
    is_ours = sys.version_info < (3, 13) and sys.getrefcount(snapshot) == 3
    if is_ours and frame.f_trace is None and sys.getprofile() is None:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return found


def is_a(value: object, kinds: Any) -> bool:
    """Unlike `isinstance`, this does not ask the value, which may be a lazy proxy."""
    return issubclass(type(value), kinds)


def class_attribute(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


def own_attributes(value: object) -> dict[str, Any]:
    slot = class_attribute(ModuleType if is_a(value, ModuleType) else type(value), "__dict__")
    if is_a(slot, GetSetDescriptorType | MemberDescriptorType):
        with suppress(AttributeError):  # A proxy of a built-in function has none.
            return found if type(found := slot.__get__(value)) is dict else {}
    return {}


def attribute(value: object, name: str) -> Any:
    """What is stored under `name`, in the value or in its class. Methods come unbound."""
    own = own_attributes(value)
    for place in (own, own.get("_modules", {})):
        if is_a(place, dict) and dict.__contains__(place, name):
            return dict.__getitem__(place, name)
    if is_a(value, type):
        return class_attribute(value, name)  # type: ignore[arg-type]
    found = class_attribute(type(value), name)
    if type(found) is not MemberDescriptorType:
        return found
    with suppress(AttributeError):
        return found.__get__(value)
    return MISSING


def contents(container: Any, limit: int) -> list[Any]:
    """Up to `limit` items of a built-in container; for a dictionary, as many keys and values."""
    if is_a(container, dict):
        return list(chain.from_iterable(islice(dict.items(container), limit)))
    kind: Any = next(kind for kind in CONTAINERS if is_a(container, kind))
    return list(islice(kind.__iter__(container), limit))


def frame_of(value: object) -> FrameType | None:
    """That of an unfinished generator or coroutine."""
    name = next((name for kind, name in _FRAME_OF.items() if type(value) is kind), None)
    return getattr(value, name) if name else None


def cleanups_of(value: object) -> list[Any]:
    """The list in which an ExitStack or a test keeps what it will call at its end."""
    found = (attribute(value, name) for cls, name in _cleanup_keepers() if is_a(value, cls))
    return [cleanups for cleanups in found if cleanups is not MISSING]


def all_paused() -> list[object]:
    """Every generator and coroutine, and every object that `cleanups_of` knows."""
    keepers = _with_subclasses(cls for cls, _ in _cleanup_keepers())
    wanted = set(map(id, (*_FRAME_OF, *keepers)))
    # All in C, so that no other thread runs while we hold the tuples that it is still building.
    heap: list[object] = []
    fill = map(heap.extend, starmap(gc.get_objects, [()]))
    pick = compress(heap, map(wanted.__contains__, map(id, map(type, heap))))
    empty = starmap(heap.clear, [()])
    return list(chain(filter(None, fill), pick, filter(None, empty)))


def _with_subclasses(classes: Iterable[type]) -> Iterator[type]:
    for cls in classes:
        yield cls
        yield from _with_subclasses(type.__subclasses__(cls))


def is_paused(generator: Any) -> bool:
    """Before Python 3.12, an asynchronous generator does not say."""
    return bool(getattr(generator, f"{_FRAME_OF[type(generator)][:2]}_suspended", True))


def awaited_by(generator: Any) -> list[Any]:
    found = (getattr(generator, name, None) for name in ("gi_yieldfrom", "cr_await", "ag_await"))
    return [inner for inner in found if inner is not None]


def flattened(value: Any, level: int = 0) -> Iterator[Any]:
    """The value, or for a built-in container the first items in it and in its containers."""
    if not is_a(value, CONTAINERS):
        yield value
    elif level < len(_ITEMS_BY_LEVEL):
        for item in contents(value, _ITEMS_BY_LEVEL[level]):
            yield from flattened(item, level + 1)


def methods(owner: object, names: Iterable[str]) -> Iterator[MethodType]:
    """Those with these names, bound to `owner`, which may be a class."""
    for name in names:
        for function in unwrapped(attribute(owner, name)):
            yield MethodType(function, owner)


def unwrapped(value: Any) -> Iterator[FunctionType]:
    """The Python functions behind a method or a decorator, outermost first."""
    for _ in range(_WRAPPERS):
        if is_a(value, MethodType | staticmethod | classmethod):
            value = value.__func__
        if type(value) is FunctionType:
            yield value
        if (value := own_attributes(value).get("__wrapped__")) is None:
            break


def closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def _cleanup_keepers() -> Iterator[tuple[type, str]]:
    for (module, name), cleanups in _CLEANUP_LISTS.items():
        if is_a(cls := own_attributes(sys.modules.get(module)).get(name), type):
            yield cls, cleanups  # type: ignore[misc]

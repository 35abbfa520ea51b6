"""Looks up what a statement names, and remembers which line last wrote it."""

import builtins
import sys
from collections.abc import Hashable
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch

from torchguard.guard.attribution.live_objects import MISSING, attribute, own_attributes
from torchguard.process.unpatched import os
from torchguard.repro.protocol.origins import ORIGINS
from torchguard.repro.protocol.watch import Sign
from torchguard.repro.record.replaced_functions import HookedFunction
from torchguard.repro.record.watch.statements import Chain, Item
from torchguard.torch_state.private.dispatch import generator_identity
from torchguard.torch_state.private.modules import own_tensor

_CODE = (ModuleType, type, FunctionType, BuiltinFunctionType, staticmethod, classmethod)
_LIMIT = 500_000


class Reached(NamedTuple):
    """How far a chain could be followed."""

    value: Any
    last: Any
    """The method or function beyond `value`, or else `value` again."""
    writer: int | None


class LastWriters:
    def __init__(self) -> None:
        self._writers: dict[Hashable, int] = {}
        self._signs: dict[int, Sign] = {}
        self._modules_seen = 0

    def look_up(self, chain: Chain, frame: FrameType, names: Any, own: dict[str, int]) -> Reached:
        """`names` are the frame's locals, and `own` the lines that wrote them."""
        name = str(chain[0])
        value = last = _named(name, frame, names)
        key = _shared_key(name, frame, names)
        writer = own.get(name) if key is None else self._writers.get(key)
        is_foreign = False
        for step in chain[1:]:
            if isinstance(step, Item):
                if is_foreign:
                    break  # As a whole it can be found in the process that made it.
                index = _named(step.variable, frame, names) if step.variable else step.key
                last, key = _item(value, index), None
            else:
                last, key = _attribute(value, step), _attribute_key(value, step)
            if last is MISSING or _is_behaviour(last, value):
                break
            writer = self._writers.get(key) or max(writer or 0, self.changer(value) or 0)
            value, is_foreign = last, key is not None and key not in self._writers
        if type(value) is MethodType:
            value = value.__self__
        return Reached(value, last, max(writer or 0, self.changer(value) or 0) or None)

    def assigned(
        self, chain: Chain, frame: FrameType, names: Any, own: dict[str, int], line: int
    ) -> None:
        name = str(chain[-1])
        if len(chain) > 1:
            holder = self.look_up(chain[:-1], frame, names, own).value
            self._remember(_attribute_key(holder, name), line)
        elif key := _shared_key(name, frame, names):
            self._remember(key, line)
        else:
            own[name] = line

    def changed(self, value: object, line: int) -> None:
        # A line in a function that this one called has a higher number, and says more.
        if (self.changer(value) or 0) < line:
            self._remember(_identity(value), line)

    def changer(self, value: object) -> int | None:
        """The last line that changed `value` in place."""
        return self._writers.get(_identity(value))

    def sign_of(self, reached: Reached) -> Sign | None:
        if self._modules_seen != len(sys.modules):
            self._modules_seen = len(sys.modules)
            self._signs = {
                id(_by_name(name)): sign
                for sign, row in ORIGINS.items()
                for name in row.calls.split()
            }
            self._signs.pop(id(MISSING), None)
        return self._signs.get(id(reached.last)) or self._signs.get(id(reached.value))

    def _remember(self, key: Hashable, line: int) -> None:
        if len(self._writers) > _LIMIT:
            self._writers.clear()
        self._writers[key] = line


def is_data(value: object) -> bool:
    kind = type(value)
    is_code = issubclass(kind, (*_CODE, HookedFunction))
    is_code |= kind.__name__ in ("ufunc", "_ArrayFunctionDispatcher")
    return not (is_code or value is MISSING or value is sys.argv or value is os.environ)


def _named(name: str, frame: FrameType, names: Any) -> Any:
    if name in names:
        return names[name]
    return frame.f_globals.get(name, vars(builtins).get(name, MISSING))


def _shared_key(name: str, frame: FrameType, names: Any) -> Hashable | None:
    """None for a variable that only this frame sees."""
    code = frame.f_code
    if name in code.co_cellvars or name in code.co_freevars:
        return code.co_filename, name
    is_local = names is not frame.f_globals and (name in names or name in code.co_varnames)
    return None if is_local else (id(frame.f_globals), name)


def _attribute(value: object, name: str) -> Any:
    found = attribute(value, name)
    if found is MISSING and issubclass(type(value), torch.nn.Module):
        tensor = own_tensor(value, name)
        return MISSING if tensor is None else tensor
    return found


def _attribute_key(holder: object, name: str) -> Hashable:
    return id(own_attributes(holder) if issubclass(type(holder), ModuleType) else holder), name


def _is_behaviour(found: object, holder: object) -> bool:
    """A method or a property: what is read is then the object that has it."""
    is_descriptor = hasattr(type(found), "__get__")
    return is_descriptor and not issubclass(type(holder), ModuleType)


def _item(container: Any, index: Any) -> Any:
    kind = type(container)
    if kind is dict and type(index) in (str, int):
        return container.get(index, MISSING)
    if kind in (list, tuple) and type(index) is int and -len(container) <= index < len(container):
        return container[index]
    return MISSING


def _identity(value: object) -> int:
    return generator_identity(value) if type(value) is torch.Generator else id(value)


def _by_name(dotted: str) -> Any:
    first, *rest = dotted.split(".")
    found = sys.modules.get(first, MISSING)
    for name in rest:
        found = attribute(found, name)
    return found

"""Hooks on assignments to the attributes of torch's modules.

Back ends such as cudnn hold the native setters themselves, out of reach of a patch, and any module
takes a misspelt name without a word.
"""

import sys
from contextlib import suppress
from importlib import import_module
from types import FrameType, ModuleType
from typing import Any, cast

from torchguard.guard.hooks import arguments
from torchguard.guard.hooks.patcher import After, Patcher
from torchguard.guard.judges.backends import BackendJudge, flags_are_frozen
from torchguard.guard.judges.writes import WriteJudge
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE
from torchguard.model.pytorch.misspellings import HOLDERS, SETTERS
from torchguard.model.pytorch.switch import Value
from torchguard.model.pytorch.values import as_plain
from torchguard.model.rules.violation import Violation
from torchguard.torch_state import access, private


def install(patcher: Patcher, writes: WriteJudge, backends: BackendJudge) -> None:
    def hook(caller: FrameType, args: Any, kwargs: Any) -> After | None:
        module, name, value = args
        switch = BY_ATTRIBUTE.get(f"{module.__name__}.{name}")
        if switch is None:
            backends.assigning_other_name(caller, module, name, value)
            return None
        if not access.exists(switch) or (switch.freezable and flags_are_frozen()):
            return None
        return writes.judge(caller, arguments.decode(lambda: {switch: value}, (), {}))

    def assign(module: ModuleType, name: str, value: object) -> None:
        try:
            patcher.call(hook, ModuleType.__setattr__, (module, name, value), {})
        except Violation as violation:
            violation.__traceback__ = None
            raise
        except RuntimeError as error:
            with patcher.surviving_faults:
                switch = BY_ATTRIBUTE.get(f"{module.__name__}.{name}")
                if switch and switch.freezable and flags_are_frozen():
                    plain = cast(Value, as_plain(switch, value))
                    backends.refused(sys._getframe(), switch, plain, error)
            raise

    private.hide_from_dynamo(assign.__code__)
    # Picklers that send modules by name, as cloudpickle does, know only the exact class.
    members = {"__setattr__": assign, "__reduce__": lambda self: (import_module, (self.__name__,))}
    watched = type("module", (ModuleType,), {**members, "__slots__": ()})
    for module in _modules():
        if type(module) is ModuleType:
            module.__class__ = watched
        elif type(module).__setattr__ is ModuleType.__setattr__:
            type(module).__setattr__ = assign  # type: ignore[assignment, method-assign]


def _modules() -> list[ModuleType]:
    found = []
    for name in sorted({*HOLDERS, *(setter.rpartition(".")[0] for setter in SETTERS)}):
        with suppress(AttributeError):
            found.append(private.lookup(name))
    return [holder for holder in found if isinstance(holder, ModuleType)]

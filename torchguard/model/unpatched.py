"""`os`, `time`, `json` and `open` as they are before a test patches them.

Code that runs inside a guarded program imports them from here, in place of the usual imports.
Mocks, freezegun and pyfakefs patch modules, so these are copies that are no modules.
`os.path` is a copy too; `os.environ` is shared.
"""

import builtins
import json
import os
import time
from functools import partial
from importlib.machinery import BuiltinImporter
from importlib.util import module_from_spec, spec_from_loader
from types import FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

__all__ = ["json", "open", "os", "time"]

_CALL_EACH_OTHER = {"os", "genericpath", "posixpath", "ntpath", "json"}
_copies: dict[str, SimpleNamespace] = {}


def _copy(module: ModuleType) -> SimpleNamespace:
    """The names of `module`, with functions that look up their globals among the copies."""
    if module.__name__ in _copies:
        return _copies[module.__name__]
    copy = _copies[module.__name__] = SimpleNamespace(**vars(module))
    for name, value in list(vars(module).items()):
        if isinstance(value, ModuleType) and value.__name__ in _CALL_EACH_OTHER:
            setattr(copy, name, _copy(value))
        elif isinstance(value, FunctionType) and value.__module__ in _CALL_EACH_OTHER:
            home = _copy(__import__(value.__module__))
            function = FunctionType(
                value.__code__, vars(home), name, value.__defaults__, value.__closure__
            )
            function.__kwdefaults__ = value.__kwdefaults__
            setattr(copy, name, function)
    return copy


def _clocks() -> Any:
    """A new `time` module, since the clock may be frozen already."""
    spec = spec_from_loader("time", BuiltinImporter)  # type: ignore[arg-type]
    assert spec
    module = module_from_spec(spec)
    BuiltinImporter.exec_module(module)
    clocks = SimpleNamespace(**vars(module))
    # time-machine replaces the C code of the other clocks.
    elapsed = clocks.monotonic = module.perf_counter
    origin = module.time() - elapsed()
    clocks.time = lambda: origin + elapsed()
    return clocks


if TYPE_CHECKING:
    open = builtins.open
else:
    os, json, time, open = _copy(os), _copy(json), _clocks(), partial(builtins.open)

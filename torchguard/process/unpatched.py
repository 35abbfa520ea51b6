"""`os`, `time`, `json` and `open` as they are before a test patches them.

Code that runs inside a guarded program imports them from here, in place of the usual imports.
Mocks, freezegun and pyfakefs patch modules, so these are copies that are no modules.
`os.path` is a copy too; `os.environ` is shared.
"""

import builtins
import json
import linecache
import os
import sys
import time
import tokenize  # noqa: F401  # `decode_source` would import it, inside a hook.
from functools import partial
from importlib.machinery import BuiltinImporter
from importlib.util import decode_source, module_from_spec, spec_from_loader
from types import FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

__all__ = ["json", "open", "os", "source_lines", "time"]

_CALL_EACH_OTHER = {"os", "genericpath", "posixpath", "ntpath", "json"}
_COARSE_CLOCK = 5
"""Linux's CLOCK_REALTIME_COARSE, which time-machine leaves alone."""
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
    spec = spec_from_loader("time", BuiltinImporter)
    assert spec
    module = module_from_spec(spec)
    BuiltinImporter.exec_module(module)
    clocks = SimpleNamespace(**vars(module))
    # time-machine replaces the C code of the other clocks.
    elapsed = clocks.monotonic = module.perf_counter
    now = module.time()
    if sys.platform == "linux" and abs(now - (coarse := module.clock_gettime(_COARSE_CLOCK))) > 1:
        now = coarse
    origin = now - elapsed()
    clocks.time = lambda: origin + elapsed()
    return clocks


def source_lines(filename: str, module_globals: dict[str, Any] | None = None) -> list[str]:
    """As `linecache.getlines`, which is left only the likes of notebook cells and zip files."""
    if len(linecache.cache.get(filename, ())) > 1 or not os.path.isfile(filename):
        return linecache.getlines(filename, module_globals)
    try:
        with open(filename, "rb") as file:
            text = decode_source(file.read())
    except (OSError, SyntaxError, ValueError):
        return []
    # Not `splitlines`, which also splits at a form feed.
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n")]


if TYPE_CHECKING:
    open = builtins.open
else:
    os, json, time, open = _copy(os), _copy(json), _clocks(), partial(builtins.open)

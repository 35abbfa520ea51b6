"""Finds the functions that a package's ``__main__.py`` and console scripts launch."""

import os
from collections.abc import Callable, Iterable
from functools import lru_cache

from mypy.util import DecodeError, decode_python_encoding

from torchguard.analysis.project.import_graph import LaunchedFunctions
from torchguard.analysis.project.launched_functions import (
    ModuleLaunches,
    follow_launched,
    read_launches,
)
from torchguard.analysis.project.launcher_names import may_launch

_DEPTH = 2
"""How many imports lie between an entry point and the file that sets up its command line."""


def launched_by(
    entries: Iterable[str], targets: Iterable[str], root: str, text: Callable[[str], bytes]
) -> dict[str, LaunchedFunctions]:
    """By module. `entries` are modules below `root`, and `targets` are console scripts."""

    def file(module: str) -> tuple[str, str]:
        stem = os.path.join(root, *module.split("."))
        paths = (os.path.join(stem, "__init__.py"), f"{stem}.py")
        path = next(filter(os.path.isfile, paths), "")
        return path, _decoded(text(path)) if path else ""

    def read(module: str) -> ModuleLaunches | None:
        path, code = file(module)
        return _launches(code, path, module) if path else None

    handed = LaunchedFunctions([target.replace(":", ".") for target in targets], [])
    pending, seen = set(entries), set[str]()
    for depth in range(_DEPTH + 1):
        modules, seen = pending - seen, seen | pending
        for module in modules:
            path, code = file(module)
            # Beyond an entry point, only a package or a launcher is worth parsing.
            leads_on = not depth or path.endswith("__init__.py")
            if (leads_on or may_launch(code)) and (own := read(module)):
                handed.commands.extend(own.commands)
                handed.children.extend(own.children)
                pending.update(own.imports)
    found: dict[str, LaunchedFunctions] = {}
    for kind, names in enumerate(handed):
        for module, name in sorted({*follow_launched(names, read)}):
            found.setdefault(module, LaunchedFunctions([], []))[kind].append(name)
    return found


def _decoded(data: bytes) -> str:
    try:
        return decode_python_encoding(data)
    except (ValueError, DecodeError):
        return ""


@lru_cache(maxsize=512)
def _launches(code: str, path: str, module: str) -> ModuleLaunches:
    """The daemon asks again before each check."""
    return read_launches(code, path, module, native=False)

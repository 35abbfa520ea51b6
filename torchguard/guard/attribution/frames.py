"""Tells the user's stack frames from those of packages, torch, Python and the guard."""

import enum
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType
from typing import Any

import torch
import wrapt

from torchguard.guard.attribution import notebook_cells
from torchguard.guard.attribution.entry_points import (
    PACKAGE_FOLDERS,
    entry_package,
    is_entry_module,
    is_starter,
)
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, BY_SETTER
from torchguard.model.pytorch.names import CUDA_SEEDERS, FREEZE, GLOBAL_SEEDERS
from torchguard.process.unpatched import os
from torchguard.torch_state import private
from torchguard.torch_state.provenance import PACKAGE_FOLDER


class CodeKind(enum.Enum):
    USER = enum.auto()
    INSTALLED = enum.auto()
    STANDARD_LIBRARY = enum.auto()
    TORCH = enum.auto()
    API = enum.auto()
    GUARD = enum.auto()


_RELAYS = frozenset(
    {
        *private.RELAYS,
        *BY_SETTER,
        *GLOBAL_SEEDERS,
        *CUDA_SEEDERS,
        *(f"{backend}.set_flags" for backend in BACKEND_FLAGS),
        FREEZE,
    }
)


def _folder(module_file: str | None) -> str:
    return os.path.join(os.path.dirname(module_file or ""), "")


_HOMES = {
    os.path.join(PACKAGE_FOLDER, "guard", ""): CodeKind.GUARD,
    os.path.join(PACKAGE_FOLDER, "repro", ""): CodeKind.GUARD,
    _folder(wrapt.__file__): CodeKind.GUARD,
    PACKAGE_FOLDER: CodeKind.API,
    _folder(torch.__file__): CodeKind.TORCH,
    **dict.fromkeys(private.GENERATED_FILES, CodeKind.TORCH),
    "<frozen ": CodeKind.STANDARD_LIBRARY,
}
_STANDARD_LIBRARY = _folder(enum.__file__)
_PROCESS_START = "multiprocessing.process.BaseProcess._bootstrap"


@lru_cache(maxsize=4096)
def kind_of_code(filename: str) -> CodeKind:
    for home, kind in _HOMES.items():
        if filename.startswith(home):
            return kind
    if is_starter(filename):
        return CodeKind.STANDARD_LIBRARY  # Like runpy, it is nobody's program.
    if PACKAGE_FOLDERS.intersection(filename.split(os.sep)):
        return CodeKind.INSTALLED
    return CodeKind.STANDARD_LIBRARY if filename.startswith(_STANDARD_LIBRARY) else CodeKind.USER


def qualified_name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"


def first_acting_frame(frame: FrameType | None) -> FrameType | None:
    """Go up past the guard, and past those functions of torch that only relay a caller's wish."""
    while frame is not None:
        kind = kind_of_code(frame.f_code.co_filename)
        relays = kind is CodeKind.TORCH and qualified_name(frame) in _RELAYS
        if not relays and kind is not CodeKind.GUARD:
            break
        frame = frame.f_back
    return frame


def program_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames of the user's and of installed code, innermost first."""
    while frame is not None:
        if notebook_cells.is_shells(frame):
            if notebook_cells.runs_cell(frame):
                return
        elif is_program_frame(frame):
            yield frame
        elif frame.f_code.co_name == "_bootstrap" and qualified_name(frame) == _PROCESS_START:
            return  # A forked child still has its parent's frames above this one.
        frame = frame.f_back


def is_program_frame(frame: FrameType) -> bool:
    return is_program_file(frame.f_code.co_filename)


def is_program_file(filename: str) -> bool:
    return kind_of_code(filename) in (CodeKind.USER, CodeKind.INSTALLED)


def is_other_package(module_globals: dict[str, Any], package: str) -> bool:
    """Whether this is an installed module, outside both `package` and the entry point's."""
    module, file = str(module_globals.get("__name__")), str(module_globals.get("__file__"))
    if kind_of_code(file) is not CodeKind.INSTALLED or is_entry_module(module):
        return False
    return module.partition(".")[0] not in (package, entry_package())

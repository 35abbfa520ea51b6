"""Whose code a frame runs."""

import enum
from functools import lru_cache
from types import FrameType

import torch
import wrapt

from torchguard.guard.attribution.entry_points import PACKAGE_FOLDERS, is_starter
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, BY_SETTER
from torchguard.model.pytorch.names import CUDA_SEEDERS, FREEZE, GLOBAL_SEEDERS
from torchguard.model.unpatched import os
from torchguard.torch_state import private
from torchguard.torch_state.provenance import PACKAGE_FOLDER


class Origin(enum.Enum):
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
    os.path.join(PACKAGE_FOLDER, "guard", ""): Origin.GUARD,
    _folder(wrapt.__file__): Origin.GUARD,
    PACKAGE_FOLDER: Origin.API,
    _folder(torch.__file__): Origin.TORCH,
    **dict.fromkeys(private.GENERATED_FILES, Origin.TORCH),
    "<frozen ": Origin.STANDARD_LIBRARY,
}
_STANDARD_LIBRARY = _folder(enum.__file__)


@lru_cache(maxsize=4096)
def origin_of(filename: str) -> Origin:
    for home, origin in _HOMES.items():
        if filename.startswith(home):
            return origin
    if is_starter(filename):
        return Origin.STANDARD_LIBRARY  # Like runpy, it is nobody's program.
    if PACKAGE_FOLDERS.intersection(filename.split(os.sep)):
        return Origin.INSTALLED
    return Origin.STANDARD_LIBRARY if filename.startswith(_STANDARD_LIBRARY) else Origin.USER


def qualified_name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"


def first_acting_frame(frame: FrameType | None) -> FrameType | None:
    """Go up past the guard, and past those functions of torch that only relay a caller's wish."""
    while frame is not None:
        origin = origin_of(frame.f_code.co_filename)
        relays = origin is Origin.TORCH and qualified_name(frame) in _RELAYS
        if not relays and origin is not Origin.GUARD:
            break
        frame = frame.f_back
    return frame

"""Names a notebook's cells, which a kernel compiles under the names of temporary files."""

import re
import sys
from types import FrameType
from typing import Any, NamedTuple

from torchguard.process.unpatched import os

_SHELL_PACKAGES = ("IPython.", "ipykernel.")


class Cell(NamedTuple):
    number: int
    """As in ``In[3]``. A cell that is run again unchanged keeps it, so its findings stay one."""
    filename: str


BY_PATH: dict[str, Cell] = {}
_paths: dict[str, str] = {}


def running_shell() -> Any:
    """IPython's, or None."""
    get = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get and get()


def path_of(filename: str) -> str:
    """What a finding calls the file: its absolute path, or a name such as ``<cell 3>``."""
    if filename not in _paths and (number := _cell_number(filename)):
        notebook = os.path.basename(os.environ.get("JPY_SESSION_NAME", ""))
        where = f" of {notebook}" if notebook.endswith(".ipynb") else ""
        path = _paths[filename] = f"<cell {number}{where}>"
        BY_PATH[path] = Cell(number, filename)
    if filename in _paths:
        return _paths[filename]
    return filename if filename.startswith("<") else os.path.abspath(filename)


def is_shells(frame: FrameType) -> bool:
    name = frame.f_globals.get("__name__")
    return isinstance(name, str) and name.startswith(_SHELL_PACKAGES)


def runs_cell(frame: FrameType) -> bool:
    """Whether the frame is the shell's own, with nothing but the kernel above it."""
    return frame.f_code.co_name == "run_code" and is_shells(frame)


def _cell_number(filename: str) -> int | None:
    describe = getattr(getattr(running_shell(), "compile", None), "format_code_name", None)
    label = describe and describe(filename)
    number = re.search(r"\d+", label[1]) if isinstance(label, tuple) else None
    return int(number[0]) if number else None

"""Which module is the program, and which is only the tool that launched it."""

import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from typing import Any, NamedTuple

from torchguard.process.unpatched import os

MAIN_NAMES = ("__main__", "__mp_main__")
PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})

# fmt: off
_LAUNCHERS = sys.stdlib_module_names | {
    "pytest", "_pytest", "xdist", "nose2", "coverage", "debugpy", "ipdb", "kernprof", "memray",
    "pyinstrument", "scalene", "viztracer", "IPython", "ipykernel", "ipykernel_launcher", "marimo",
    "streamlit", "torch", "torchx", "torchguard", "accelerate", "deepspeed", "horovod", "lightning",
    "lightning_fabric", "pytorch_lightning", "mpi4py", "ray", "submitit", "joblib", "loky",
    "celery", "gunicorn", "uvicorn", "wandb",
}
"""Packages whose command runs somebody else's program."""
# fmt: on

_SCRIPT_FOLDERS = ("bin", "Scripts")
_CONSOLE_SCRIPT = re.compile(
    r"^\s*from ([\w.]+) import (\w+)\s*$.*^\s*sys\.exit\(\2[\w.]*\(\)\)\s*\Z", re.M | re.S
)


class Program(NamedTuple):
    module: str = ""
    """What ``python -m`` or a console script runs. Empty for a file, and under a launcher."""
    function: str = ""
    """What a console script calls."""


_parents_program: Program | None = None


def adopt(parents: Program) -> None:
    """A spawned child runs its parent's program, though its own main module may not show it."""
    global _parents_program
    _parents_program = parents


def program() -> Program:
    found = _parents_program or _command()
    return Program() if _is_launcher(found) else found


def is_entry_module(name: str) -> bool:
    if name in MAIN_NAMES:
        return True
    module, function = program()
    return bool(function) and name in (module, _defining_module(module, function))


def entry_package() -> str | None:
    """The top-level package of the program, which is the user's own even where it is installed."""
    return program().module.partition(".")[0] or None


def is_starter(filename: str) -> bool:
    """Whether the file only starts something else: a console script, or a launcher's main."""
    if filename != _main_file():
        return False
    command = _command()
    return bool(command.function) or (_is_launcher(command) and _is_installed(filename))


def program_folder() -> str | None:
    """Where to look for the settings first. An environment's folder says nothing about them."""
    module, function = program()
    path = getattr(sys.modules.get(module), "__file__", None) if function else _main_file()
    if not path or _is_installed(path) or is_starter(path):
        return None
    return os.path.dirname(os.path.abspath(path))


def _command() -> Program:
    main = sys.modules.get("__main__")
    if script := _console_script(_main_file()):
        return script
    if name := getattr(getattr(main, "__spec__", None), "name", None):
        return Program(name)
    # While `python -m a.b` imports the package a, the main module is still blank.
    if sys.argv[:1] == ["-m"] and len(sys.orig_argv) > len(sys.argv):
        return Program(sys.orig_argv[-len(sys.argv)].removeprefix("-m"))
    return Program()


def _main_file() -> str:
    return getattr(sys.modules.get("__main__"), "__file__", None) or ""


@cache
def _console_script(path: str) -> Program | None:
    """Reading the few lines that the installer wrote is quicker than searching the metadata."""
    file = PurePath(path)
    is_exe = file.parent.suffix == ".exe"
    if is_exe or (file.parent.name in _SCRIPT_FOLDERS and file.suffix != ".py"):
        with suppress(Exception):
            loader: Any = sys.modules["__main__"].__loader__
            if match := _CONSOLE_SCRIPT.search(loader.get_data(path).decode(errors="replace")):
                return Program(match[1], match[2])
    return None


def _defining_module(module: str, function: str) -> object:
    """A package often only passes on the function that its console script names."""
    target = getattr(sys.modules.get(module), "__dict__", {}).get(function)
    # A command of click holds the function.
    home = getattr(getattr(target, "callback", target), "__module__", None) or ""
    return home if home.partition(".")[0] == module.partition(".")[0] else None


def _is_launcher(command: Program) -> bool:
    return command.module.partition(".")[0] in _LAUNCHERS


def _is_installed(path: str) -> bool:
    return not PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))

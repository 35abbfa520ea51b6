"""Runs as each Python below a guarded process starts, and waits for it to import torch.

Most never do, so this imports next to nothing, and nothing here may fail them.
"""

import os
import sys

from torchguard.guard import FROM_SPAWNER, UNGUARDED, sign_roll

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def arrive(inheritance: str) -> None:
    FROM_SPAWNER[os.getpid()] = inheritance
    wait_for_torch()


def wait_for_torch() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        sign_roll("")
    if "torch" in sys.modules:
        _start()


def _start() -> None:
    from contextlib import ExitStack

    with ExitStack() as until_started:
        try:
            from torchguard.model.signals import held, relay_handlers

            relay_handlers()
            until_started.enter_context(held)
            from torchguard.guard.startup import start

            start()
        except Exception as error:
            if sys.stderr is not None:
                sys.stderr.write(f"torchguard: process {os.getpid()} is not guarded: {error}\n")
            sign_roll(UNGUARDED)
            _mark_unguarded()


def _mark_unguarded() -> None:
    from contextlib import suppress

    with suppress(Exception):
        from torchguard.guard.inheritance import inherited
        from torchguard.records import marks

        if (parent := inherited()).run:
            marks.leave(os.path.join(parent.folder, parent.run), "unguarded", os.getpid())


class _Finder:
    """Does what wrapt's import hook does; importing wrapt takes longer than starting Python."""

    def __init__(self) -> None:
        self._is_asking = False

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name != "torch" or self._is_asking:
            return None
        from importlib.util import find_spec

        self._is_asking = True
        try:
            spec = None if name in sys.modules else find_spec(name)
        finally:
            self._is_asking = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _start()

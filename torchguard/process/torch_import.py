"""Waits for the program to import torch, or another module. Each guarded Python loads this."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_waiting: "dict[str, list[Callable[[], None]]]" = {}


def after_torch(act: "Callable[[], None]") -> None:
    after_import("torch", act)


def after_import(name: str, act: "Callable[[], None]") -> None:
    """Call `act` once the module is imported, which may be now. What it raises fails the import."""
    if name not in _waiting:
        sys.meta_path.insert(0, _Finder(name))
    if act not in _waiting.setdefault(name, []):
        _waiting[name].append(act)
    if name in sys.modules:
        act()


class _Finder:
    """Does what wrapt's import hook does; importing wrapt takes longer than starting Python."""

    def __init__(self, name: str) -> None:
        self._name, self._is_asking = name, False

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name != self._name or self._is_asking:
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
        for act in _waiting[module.__name__]:
            act()

"""Maps files to module names, and imports to files, without importing anything."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import NamedTuple
from urllib.parse import quote, unquote

from torchguard.check.discovery import lies_in, starts_project, upwards
from torchguard.model.config import Config, owner_covers

_NEVER_GUESSED = sys.stdlib_module_names | {"torch", "torchguard", "numpy", "pandas"}
_IMPORTED_NAME = re.compile(r"^[ \t]*(?:from|import)[ \t]+(\w+)", re.MULTILINE)


class Identity(NamedTuple):
    module: str
    search_path: tuple[str, ...]
    """The folders in which its imports are sought, as `sys.path` would have them."""


class ModuleLayout:
    def __init__(self, workspace: str, files: Iterable[str]) -> None:
        self._workspace = workspace
        self.files = frozenset(files)
        self.project_of = cache(self._project_of)
        self._root_of = cache(self._find_root)
        self._search_path = cache(self._find_search_path)
        homes = defaultdict(set)
        for path in self.files:
            if path.endswith(".py"):
                root = self._root_of(os.path.dirname(path))
                homes[_parts(path, root)[0]].add(root)
        # A name that occurs once is found from anywhere: installs and `sys.path` edits allow it.
        self._only_home = {
            name: roots.pop()
            for name, roots in homes.items()
            if len(roots) == 1 and name not in _NEVER_GUESSED
        }

    def identify(self, path: str, config: Config, read: Callable[[str], str]) -> Identity:
        """`read` gives a file's code."""
        folder = os.path.dirname(path)
        search_path, root = self._search_path(folder), self._root_of(folder)
        if root == os.path.dirname(folder) and self._needs_siblings(path, read(path)):
            search_path = (folder, *search_path)
        # Only the settings can show that a folder without __init__.py is part of a name.
        for base in search_path if config.owners or config.scripts else ():
            name = ".".join(_parts(path, base)) if lies_in(root, base) else ""
            if name and _is_listed(name, config) and self.find(name, search_path) == path:
                return Identity(name, search_path)
        parts = _parts(path, root)
        if "()" in parts[-1] or self.find(".".join(parts), search_path) != path:
            # No import can mean this file, so it gets a name that no import can spell.
            stem, _, suffix = quote(os.fsencode(os.path.basename(path))).rpartition(".")
            package = _parts(os.path.join(folder, "_"), root)[:-1]
            parts = [*package, f"/{stem}.{suffix}".replace("/.", "/").replace(".", "%2E")]
            if self.find(".".join(parts), search_path) != path:
                return Identity(parts[-1], (folder, *search_path))
        return Identity(".".join(parts), search_path)

    def find(self, module: str, search_path: tuple[str, ...]) -> str | None:
        """The file that importing `module` runs."""
        parts = module.split(".")
        home = self._only_home.get(parts[0])
        for base in (*search_path, home) if home else search_path:
            if found := self._file(base, parts):
                return found
            if self._file(base, parts[:1]):
                break  # Only a namespace package may continue in another folder.
        return None

    def names_in(self, folder: str) -> set[str]:
        """The top-level names that `folder` may provide when it is on a search path."""
        return self._names.get(folder, set())

    @cached_property
    def _names(self) -> dict[str, set[str]]:
        names = defaultdict(set)
        for path in self.files:
            for entry in upwards(path):
                folder, name = os.path.split(entry)
                names[folder].add(name.removesuffix(".py") if entry == path else name)
        return names

    def _needs_siblings(self, path: str, code: str) -> bool:
        """Whether it is a script beside an ``__init__.py``, with an import that only they serve."""
        folder, name = os.path.split(path)
        siblings = self.names_in(folder) - _NEVER_GUESSED - {name.removesuffix(".py")}
        return "__main__" in code and any(
            imported in siblings and not self.find(imported, self._search_path(folder))
            for imported in _IMPORTED_NAME.findall(code)
        )

    def _file(self, base: str, parts: list[str]) -> str | None:
        if parts[-1].startswith("/"):
            name = unquote(parts[-1][1:], errors="surrogateescape")
            choices = [os.path.join(base, *parts[:-1], name)]
        else:
            stem = os.path.join(base, *parts)
            choices = [f"{stem}{os.sep}__init__.py", f"{stem}.py"]
        return next((path for path in choices if path in self.files), None)

    def _is_package(self, folder: str) -> bool:
        return os.path.join(folder, "__init__.py") in self.files

    def _find_root(self, folder: str) -> str:
        """The folder above the outermost package around `folder`."""
        root = folder
        for parent in self._inside(folder):
            name = os.path.basename(parent)
            if self._is_package(parent) and name and "." not in name:
                root = os.path.dirname(parent)
            elif not name.isidentifier():
                break
            if parent == self.project_of(folder):
                break
        return root

    def _find_search_path(self, folder: str) -> tuple[str, ...]:
        root, project = self._root_of(folder), self.project_of(folder)
        siblings = [] if self._is_package(folder) else [folder]
        # A stray __init__.py at the top of a project does not keep it off the path.
        tops = [p for top in (project, self._workspace) for p in (top, os.path.join(top, "src"))]
        return tuple(dict.fromkeys([*siblings, root, *self._inside(root), *tops]))

    def _project_of(self, folder: str) -> str:
        """The nearest folder that has a project's files, or else the workspace."""
        if folder == self._workspace or not lies_in(folder, self._workspace):
            return self._workspace
        return folder if starts_project(folder) else self.project_of(os.path.dirname(folder))

    def _inside(self, folder: str) -> list[str]:
        return [parent for parent in upwards(folder) if lies_in(parent, self._workspace)]


def _parts(path: str, root: str) -> list[str]:
    parts = path[len(os.path.join(root, "")) :].removesuffix(".py").split(os.sep)
    return parts[:-1] if len(parts) > 1 and parts[-1] == "__init__" else parts


def _is_listed(module: str, config: Config) -> bool:
    entries = (*config.owners, *config.scripts)
    return any(owner_covers(entry.partition(":")[0], module, "") for entry in entries)

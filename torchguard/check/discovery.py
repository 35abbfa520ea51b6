"""Finds the project's root folder, and lists its modules and notebooks, as .gitignore allows."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

from torchguard.model.config import compile_patterns

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_Ignores: TypeAlias = "tuple[tuple[str, GitIgnoreSpec], ...]"

_PROJECT_FILES = (".git", "pyproject.toml", "setup.py", "setup.cfg")
_ENVIRONMENT_SIGNS = frozenset({"pyvenv.cfg", "conda-meta"})
_SKIPPED = frozenset(
    """.git .hg .svn .tox .nox .venv .eggs .pixi .ipynb_checkpoints .mypy_cache .torchguard_cache
    __pycache__ __pypackages__ __MACOSX node_modules site-packages
    dist-packages""".split()  # noqa: SIM905
)


def upwards(folder: str) -> Iterator[str]:
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield (folder := parent)


def lies_in(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def starts_project(folder: str) -> bool:
    # Inside a package, setup.py is an ordinary module.
    names = _PROJECT_FILES[:2] if _is_package(folder) else _PROJECT_FILES
    return any(os.path.exists(os.path.join(folder, name)) for name in names)


def find_workspace(folder: str) -> str:
    """The folder whose files may matter to those in `folder`.

    It is sought from the working directory first, so that it is the same for a single file as for
    the whole project.
    """
    here = os.getcwd()
    starts = [here, folder] if lies_in(folder, here) and not _is_crowded(here) else [folder]
    for start in starts:
        above = [parent for parent in upwards(start) if not _is_crowded(parent)]
        repositories = (p for p in above if os.path.exists(os.path.join(p, ".git")))
        if found := next(repositories, None) or next(filter(starts_project, above), None):
            return found
    top = starts[0]
    while _is_package(top) and _is_package(parent := os.path.dirname(top)) and parent != top:
        top = parent
    return top


class Listing:
    """The source files of a workspace, and those that were asked for."""

    def __init__(self, workspace: str, paths: list[str]) -> None:
        self.files: set[str] = set()
        self._entered: set[str] = set()
        self._refused: dict[str, str] = {}
        everything = workspace in paths or not _is_crowded(workspace)
        self._walk(workspace, packages_only=not everything)
        # What is asked for by name is checked even if git ignores it.
        folders = [path for path in paths if os.path.isdir(path)]
        for folder in sorted(folders):
            if folder not in self._entered:
                self._walk(folder)
        named = {path for path in set(paths).difference(folders) if not path.endswith(".pyi")}
        self.files |= named
        below = tuple(os.path.join(folder, "") for folder in folders)
        self.asked = sorted(named.union(path for path in self.files if path.startswith(below)))
        self.unreadable = {
            folder: cause
            for folder, cause in self._refused.items()
            if os.path.join(folder, "").startswith(below)
        }

    def _walk(self, top: str, *, packages_only: bool = False) -> None:
        pending = [(top, _read_ignores(top, os.path.join(".git", "info", "exclude")))]
        while pending:
            folder, ignores = pending.pop()
            try:
                with os.scandir(folder) as scan:
                    entries = {entry.name: entry for entry in scan}
            except OSError as error:
                self._refused[folder] = f"cannot be read: {error.strerror}"
                continue
            if folder != top and not _ENVIRONMENT_SIGNS.isdisjoint(entries):
                continue
            if folder != top and packages_only and "__init__.py" not in entries:
                continue
            self._entered.add(folder)
            if ".gitignore" in entries:
                ignores = (*_read_ignores(folder, ".gitignore"), *ignores)
            for name, entry in entries.items():
                # As in git, links to folders are not followed, so none can loop.
                if entry.is_dir(follow_symlinks=False):
                    if name not in _SKIPPED and not _is_ignored(f"{entry.path}/", ignores):
                        pending.append((entry.path, ignores))
                elif _is_source(name) and not _is_ignored(entry.path, ignores):
                    self.files.add(entry.path)


def _is_source(name: str) -> bool:
    # Emacs and macOS leave files of their own under these names.
    return name.endswith((".py", ".ipynb")) and not name.startswith((".#", "._"))


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def _is_crowded(folder: str) -> bool:
    """Whether it holds much that belongs to no one project."""
    return folder in (os.path.dirname(folder), os.path.expanduser("~"), "/tmp")


def _read_ignores(folder: str, name: str) -> _Ignores:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            data = file.read()
    except OSError:
        return ()
    patterns = []
    for line in data.decode(json.detect_encoding(data), "replace").splitlines():
        # git passes over a pattern that it cannot read.
        with suppress(ValueError, re.error):
            if line.strip() and not line.startswith("#"):
                compile_patterns((line,))
                patterns.append(line)
    return ((os.path.join(folder, ""), compile_patterns(tuple(patterns))),) if patterns else ()


def _is_ignored(path: str, ignores: _Ignores) -> bool:
    """The nearest file that speaks of `path` decides."""
    for folder, patterns in ignores:
        if (outcome := patterns.check_file(path[len(folder) :]).include) is not None:
            return outcome
    return False

"""Scans the whole project for which files are imported, and which functions are launched.

Each is worked out once, and only if a finding depends on it.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

from torchguard.analysis.project.import_graph import LaunchedFunctions
from torchguard.analysis.project.launched_functions import (
    ModuleLaunches,
    follow_launched,
    read_launches,
)
from torchguard.analysis.project.launcher_names import may_make_commands, may_start_children
from torchguard.check.outlines import ModuleFile, Outlines
from torchguard.check.search_paths import SearchPathView
from torchguard.check.workspace import Workspace


class ProjectUsage:
    def __init__(
        self,
        workspace: Workspace,
        outlines: Outlines,
        locate: Callable[[str], tuple[SearchPathView, str]],
        stored: dict[str, dict[str, Any]],
    ) -> None:
        """`stored` has, by path and module, a file's digest and its launches."""
        self._workspace = workspace
        self._outlines = outlines
        self._locate = locate
        self._stored = stored
        self._started_by = cache(self._find_started)

    def is_imported(self, path: str) -> bool:
        return path in self._imported

    def launched(self, path: str) -> LaunchedFunctions:
        return LaunchedFunctions(sorted(self._commands.get(path, ())), sorted(self._children(path)))

    @cached_property
    def _imported(self) -> set[str | None]:
        found = set()
        for path in sorted(self._workspace.files):
            view, module = self._locate(path)
            if summary := self._outlines.summary(ModuleFile(path, module)):
                found |= set(map(view.path_of, summary.uses)) - {path}
        return found

    @cached_property
    def _commands(self) -> dict[str | None, set[str]]:
        handed: dict[SearchPathView, set[str]] = defaultdict(set)
        for path in sorted(self._workspace.files):
            view, module = self._locate(path)
            handed[view].update(t.replace(":", ".") for t in self._workspace.config(path).scripts)
            if self._passes(may_make_commands, path) and (launches := self._read(view, module)):
                handed[view].update(launches.commands)
        found: dict[str | None, set[str]] = defaultdict(set)
        for view, names in handed.items():
            for home, name in follow_launched(names, partial(self._read, view)):
                found[view.path_of(home)].add(name)
        return found

    def _children(self, path: str) -> set[str]:
        """Many tests start processes, so only those that import from the file are parsed again."""
        module = self._locate(path)[1]
        summary = self._outlines.summary(ModuleFile(path, module))
        defined = (*summary.functions, *summary.classes) if summary else ()
        words = (module.rpartition(".")[2], *defined)
        parents = {parent for word in words for parent in self._parents_by_import.get(word, ())}
        return {name for parent in parents for name in self._started_by(parent).get(path, ())}

    @cached_property
    def _parents_by_import(self) -> dict[str, list[str]]:
        """The files that may start processes, by the last word of each name that they import."""
        found = defaultdict(list)
        for path in sorted(self._workspace.files):
            if self._passes(may_start_children, path):
                summary = self._outlines.summary(ModuleFile(path, self._locate(path)[1]))
                for name in summary.uses if summary else ():
                    found[name.rpartition(".")[2]].append(path)
        return found

    def _find_started(self, parent: str) -> dict[str | None, list[str]]:
        view, module = self._locate(parent)
        launches, found = self._read(view, module), defaultdict(list)
        targets = launches.children if launches else []
        for home, name in follow_launched(targets, partial(self._read, view)):
            found[view.path_of(home)].append(name)
        return found

    def _passes(self, test: Callable[[str], bool], path: str) -> bool:
        entry = self._entry(path)
        if test.__name__ not in entry:
            entry[test.__name__] = test(self._workspace.code(path))
        return bool(entry[test.__name__])

    def _read(self, view: SearchPathView, module: str) -> ModuleLaunches | None:
        if (path := view.path_of(module)) is None:
            return None
        by_module = self._entry(path).setdefault("launches", {})
        if module not in by_module:
            by_module[module] = read_launches(self._workspace.code(path), path, module)
        return ModuleLaunches(*by_module[module])

    def _entry(self, path: str) -> dict[str, Any]:
        digest = self._workspace.digest(path)
        if self._stored.get(path, {}).get("digest") != digest:
            self._stored[path] = {"digest": digest}
        return self._stored[path]

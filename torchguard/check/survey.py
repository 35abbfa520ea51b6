"""What only the whole project shows: which files are imported, and which functions are launched.

Each is worked out once, and only if a finding hangs on it.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from torchguard.analysis.project.graph import Launched
from torchguard.analysis.project.launchers import may_launch
from torchguard.analysis.project.launches import Launches, follow_launched, read_launches
from torchguard.check.decoding import BadSource
from torchguard.check.outlines import Outlines, Unit
from torchguard.check.search_paths import View
from torchguard.check.workspace import Workspace


class Survey:
    def __init__(
        self,
        workspace: Workspace,
        outlines: Outlines,
        locate: Callable[[str], tuple[View, str]],
        stored: dict[str, dict[str, Any]],
    ) -> None:
        """`stored` has, by path and module, a file's digest and its launches."""
        self._workspace = workspace
        self._outlines = outlines
        self._locate = locate
        self._stored = stored

    def is_imported(self, path: str) -> bool:
        return path in self._imported

    def launched(self, path: str) -> Launched:
        return Launched(*(sorted(names.get(path, ())) for names in self._launched))

    @cached_property
    def _imported(self) -> set[str | None]:
        found = set()
        for path in sorted(self._workspace.files):
            view, module = self._locate(path)
            if summary := self._outlines.summary(Unit(path, module)):
                found |= set(map(view.path_of, summary.uses)) - {path}
        return found

    @cached_property
    def _launched(self) -> list[dict[str | None, set[str]]]:
        commands: dict[str | None, set[str]] = defaultdict(set)
        children: dict[str | None, set[str]] = defaultdict(set)
        targets_seen = set()
        for path in sorted(self._workspace.files):
            view, module = self._locate(path)
            handed = []
            if self._may_launch(path) and (launches := self._read(view, module)):
                handed = [(commands, launches.commands), (children, launches.children)]
            if (targets := self._workspace.config(path).scripts, view) not in targets_seen:
                targets_seen.add((targets, view))
                handed.append((commands, [target.replace(":", ".") for target in targets]))
            for found, names in handed:
                for home, name in follow_launched(names, partial(self._read, view)):
                    found[view.path_of(home)].add(name)
        return [commands, children]

    def _may_launch(self, path: str) -> bool:
        entry = self._entry(path)
        if "may launch" not in entry:
            entry["may launch"] = may_launch(self._code(path))
        return bool(entry["may launch"])

    def _read(self, view: View, module: str) -> Launches | None:
        if (path := view.path_of(module)) is None:
            return None
        by_module = self._entry(path).setdefault("launches", {})
        if module not in by_module:
            by_module[module] = read_launches(self._code(path), path, module)
        return Launches(*by_module[module])

    def _entry(self, path: str) -> dict[str, Any]:
        digest = self._workspace.digest(path)
        if self._stored.get(path, {}).get("digest") != digest:
            self._stored[path] = {"digest": digest}
        return self._stored[path]

    def _code(self, path: str) -> str:
        with suppress(BadSource):
            return self._workspace.source(path).code
        return ""

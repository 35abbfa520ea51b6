"""The plugin's part of mypy's cache key for a module: settings, baseline and nearby files."""

import os
from functools import cache
from typing import Any

from torchguard.analysis.cache_inputs import configs_by_folder
from torchguard.model.config import Config
from torchguard.model.errors import ToolError
from torchguard.records.baseline import Baseline, load_baseline
from torchguard_mypy.outside_files import OutsideFiles
from torchguard_mypy.parent_packages import Parents


def is_installed(path: str) -> bool:
    # mypy asks about each file of torch, so the usual case comes first.
    if f"{os.sep}site-packages{os.sep}" in path and os.pardir not in path:
        return True
    return not {"site-packages", "dist-packages"}.isdisjoint(os.path.abspath(path).split(os.sep))


def is_checked(module: str, path: str) -> bool:
    if path.endswith(".pyi") or module.partition(".")[0] == "torchguard":
        return False
    return not is_installed(path) and not os.path.isdir(path)


class CacheKeys:
    """Reads the disk once, so that one run gets one answer."""

    def __init__(self) -> None:
        self._configs = configs_by_folder()
        self._baselines = cache(load_baseline)
        self._parents = Parents()
        self.outside = OutsideFiles()
        self._keys: dict[tuple[str, str], Any] = {}

    def config(self, path: str) -> Config:
        """Raises ConfigError."""
        return self._configs(os.path.dirname(os.path.abspath(path)))

    def baseline(self, path: str) -> Baseline | None:
        """What is accepted in this file. Raises ToolError."""
        named = self.config(path).baseline
        return self._baselines(named).of_file(path) if named else None

    def loaded_parents(self, module: str, path: str) -> list[str]:
        return self._parents.that_matter(module, path) if is_checked(module, path) else []

    def launched(self, module: str, path: str) -> list[list[str]]:
        return self.outside.launched(module, path, self.config(path).scripts)

    def key(self, module: str, path: str) -> Any:
        """All of it as JSON-ready data, or the text of the error if the settings are bad."""
        if (module, path) not in self._keys:
            try:
                settings = self.config(path).cache_key()
                if baseline := self.baseline(path):
                    settings["baseline"] = baseline.to_text()
                # Patterns match the path, and notes show paths from the working directory.
                place = [os.path.relpath(path), self._parents.has_init(os.path.dirname(path))]
                parents = self._parents.that_matter(module, path)
                beside = [self.outside.key(path), self.launched(module, path)]
                self._keys[module, path] = [settings, *place, parents, *beside]
            except ToolError as error:
                self._keys[module, path] = str(error)
        return self._keys[module, path]

    def refresh(self) -> bool:
        """Read the disk again, unless that changes an answer already given: then return False."""
        now = CacheKeys()
        if any(now.key(*place) != key for place, key in self._keys.items()):
            return False
        self._configs, self._parents, self.outside = now._configs, now._parents, now.outside
        self._baselines = now._baselines
        return True

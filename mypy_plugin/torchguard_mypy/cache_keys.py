"""What a module's findings depend on, other than its text and its imports."""

import hashlib
import os
from functools import cache
from typing import Any

import torchguard.analysis
import torchguard.model
from torchguard.model.config import Config
from torchguard.model.config_file import find_config
from torchguard.model.errors import ConfigError
from torchguard_mypy.parent_packages import Parents


@cache
def rules_digest() -> str:
    """Changes with the source of the checks, of which mypy watches only the entry file."""
    digest = hashlib.sha256()
    for package in (__file__, torchguard.analysis.__file__, torchguard.model.__file__):
        for folder, _, names in sorted(os.walk(os.path.dirname(package))):
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.hexdigest()


def is_installed(path: str) -> bool:
    # mypy asks about each file of torch, so the usual case comes first.
    if f"{os.sep}site-packages{os.sep}" in path and os.pardir not in path:
        return True
    return not {"site-packages", "dist-packages"}.isdisjoint(os.path.abspath(path).split(os.sep))


def is_checked(module: str, path: str) -> bool:
    if path.endswith(".pyi") or module.partition(".")[0] == "torchguard":
        return False
    return not is_installed(path) and not os.path.isdir(path)


class Surroundings:
    """Reads the disk once, so that one run gets one answer."""

    def __init__(self) -> None:
        self._configs: dict[str, Config] = {}
        self._parents = Parents()
        self._keys: dict[tuple[str, str], Any] = {}

    def config(self, path: str) -> Config:
        """Raises ConfigError."""
        folder = os.path.dirname(os.path.abspath(path))
        if folder not in self._configs:
            # Most folders share their parent's settings, and reading those again is slow.
            marks = (os.path.join(folder, name) for name in ("pyproject.toml", ".git"))
            is_root = os.path.dirname(folder) == folder or any(map(os.path.exists, marks))
            self._configs[folder] = find_config(folder) if is_root else self.config(folder)
        return self._configs[folder]

    def loaded_parents(self, module: str, path: str) -> list[str]:
        return self._parents.that_matter(module, path) if is_checked(module, path) else []

    def key(self, module: str, path: str) -> Any:
        """All of it as JSON-ready data, or the text of the error if the settings are bad."""
        if (module, path) not in self._keys:
            try:
                settings = self.config(path).fingerprint()
                # Patterns match the path, and notes show paths from the working directory.
                place = [os.path.relpath(path), self._parents.has_init(os.path.dirname(path))]
                parents = self._parents.that_matter(module, path)
                self._keys[module, path] = [settings, *place, parents]
            except ConfigError as error:
                self._keys[module, path] = str(error)
        return self._keys[module, path]

    def refresh(self) -> bool:
        """Read the disk again, unless that changes an answer already given: then return False."""
        now = Surroundings()
        if any(now.key(*place) != key for place, key in self._keys.items()):
            return False
        self._configs, self._parents = now._configs, now._parents
        return True

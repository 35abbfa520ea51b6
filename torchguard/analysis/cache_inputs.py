"""What both static caches depend on: torchguard's own source, the settings, conftest.py files."""

import hashlib
import os
from collections.abc import Callable, Iterator
from functools import cache

from torchguard.model.config import Config
from torchguard.model.config_file import find_config

_NEVER_IN_A_CHECK = {"__pycache__", "guard", "report", "repro", "doctor"}
"""Left out only to save time."""


@cache
def source_digest(*other_packages: str) -> str:
    """Changes with torchguard's source, and with that in the folders `other_packages`."""
    digest = hashlib.sha256()
    for package in (os.path.dirname(os.path.dirname(__file__)), *other_packages):
        for folder, inner, names in os.walk(package):
            inner[:] = sorted({*inner} - _NEVER_IN_A_CHECK)
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.hexdigest()


def configs_by_folder(
    top: str = "", adjust: Callable[[Config], Config] = lambda config: config
) -> Callable[[str], Config]:
    """Most folders share their parent's settings, and reading those again is slow."""

    @cache
    def config(folder: str) -> Config:
        parent = os.path.dirname(folder)
        marks = (os.path.join(folder, name) for name in ("pyproject.toml", ".git"))
        is_root = folder in (top, parent) or any(map(os.path.exists, marks))
        return adjust(find_config(folder)) if is_root else config(parent)

    return config


def conftest_places(path: str) -> Iterator[str]:
    """Where a conftest.py would cover the file `path`, nearest first."""
    folder, below = os.path.dirname(path), path
    while folder != below:
        if (conftest := os.path.join(folder, "conftest.py")) != path:
            yield conftest
        if any(os.path.exists(os.path.join(folder, top)) for top in ("pyproject.toml", ".git")):
            return
        folder, below = os.path.dirname(folder), folder

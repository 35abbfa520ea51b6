"""Reads files outside mypy's build that affect a module's findings: conftest.py, entry points."""

import hashlib
import os
from collections.abc import Mapping
from functools import cache

from torchguard.analysis.cache_inputs import conftest_places
from torchguard.analysis.tree.imports import with_parents
from torchguard.analysis.tree.prefilter import may_change_state
from torchguard.model.idioms import is_test_file


class OutsideFiles:
    """Reads each file once, so that a key and the findings under it agree."""

    def __init__(self) -> None:
        self.text = cache(_read)
        self._conftests = cache(self._conftests_over)
        self._exists = cache(os.path.isfile)
        self._launched = cache(self._launched_by)

    def conftests(self, path: str) -> list[str]:
        """Outside tests, none count where no state changes: that spares the cache."""
        path = os.path.abspath(path)
        found = [other for other in self._conftests(os.path.dirname(path)) if other != path]
        if not found or is_test_file(path):
            return found
        return found if may_change_state(_read(path).decode(errors="replace")) else []

    def launched(self, module: str, path: str, scripts: tuple[str, ...]) -> list[list[str]]:
        """What the ``__main__.py`` of its packages and the console scripts launch in `module`."""
        root, is_package = os.path.abspath(path), os.path.basename(path) == "__init__.py"
        packages = with_parents(module)[: None if is_package else -1]
        for _ in range(len(packages) + 1):
            root = os.path.dirname(root)
        mains = (f"{package}.__main__" for package in packages)
        entries = tuple(m for m in mains if self._exists(os.path.join(root, *m.split(".")) + ".py"))
        return [*self._launched(entries, scripts, root).get(module, ([], []))]

    def _launched_by(
        self, mains: tuple[str, ...], scripts: tuple[str, ...], root: str
    ) -> Mapping[str, tuple[list[str], list[str]]]:
        if not (mains or scripts):
            return {}
        # A warm run of any other project loads no parser.
        from torchguard_mypy.entry_points import launched_by

        entries = [*mains, *(target.partition(":")[0] for target in scripts)]
        return launched_by(entries, scripts, root, self.text)

    def key(self, path: str) -> list[str]:
        return [hashlib.sha256(self.text(other)).hexdigest() for other in self.conftests(path)]

    def _conftests_over(self, folder: str) -> list[str]:
        return list(filter(self.text, conftest_places(os.path.join(folder, "_"))))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""

"""Reads the files that may acquit a module, which mypy need not have in its build."""

import hashlib
import os
from functools import cache

from torchguard.analysis.project.neighbours import conftest_places
from torchguard.analysis.tree.prefilter import may_change_state


class NeighbourFiles:
    """Reads each file once, so that a key and the findings under it agree."""

    def __init__(self) -> None:
        self.text = cache(_read)
        self._conftests = cache(self._conftests_over)

    def conftests(self, path: str) -> list[str]:
        """None count for a module that changes no state, so their edits leave its cache alone."""
        path = os.path.abspath(path)
        found = [other for other in self._conftests(os.path.dirname(path)) if other != path]
        return found if found and may_change_state(_read(path).decode(errors="replace")) else []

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

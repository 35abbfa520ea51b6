"""Starts the guard in a Python that may not have torchguard. Commands put it on PYTHONPATH."""

import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder

_here = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != _here]


class _Lender:
    """The last to be asked, and only for the guard's own packages: nothing else changes."""

    paths = os.environ.get("TORCHGUARD_LENT", "").split(os.pathsep)

    def find_spec(self, name: str, path: object, target: object = None) -> object:
        folders = [os.path.dirname(lent) for lent in self.paths if os.path.basename(lent) == name]
        return PathFinder.find_spec(name, folders) if folders else None


sys.meta_path.append(_Lender())  # type: ignore[arg-type]

with suppress(Exception):
    from torchguard.guard import VARIABLE
    from torchguard.guard.boot import wait_for_torch

    if VARIABLE in os.environ:
        wait_for_torch()

# This file hides any other of its name, which must still run.
_this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ModuleNotFoundError as error:
    if error.name != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _this)

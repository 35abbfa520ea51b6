"""Stands in for the .pth file where torchguard is not installed: `run` puts it on PYTHONPATH."""

import os
import sys
from contextlib import suppress

_here = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != _here]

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

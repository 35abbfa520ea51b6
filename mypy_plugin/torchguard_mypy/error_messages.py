"""The plugin's messages for its own failures: a file it cannot check, or an incompatible mypy."""

import os
import traceback

import mypy.version
from mypy.errors import CompileError

from torchguard.analysis.tree.unknown_syntax import UnknownSyntax


def cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "its code is nested too deeply"
    if isinstance(error, UnknownSyntax):
        return f"{error}, which is new in mypy {mypy.version.__version__}; upgrade torchguard"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return f"{text} (at {os.path.basename(frame.filename)}:{frame.lineno})"


def unchecked(path: str, error: Exception) -> str:
    from torchguard.model.findings import display_path  # Too slow to load for a warm run.

    return f"torchguard could not check {display_path(path)}: {cause(error)}"


def incompatible(reason: str) -> CompileError:
    return CompileError(
        [
            f"torchguard: error: cannot work with mypy {mypy.version.__version__}: {reason}",
            "torchguard: note: Upgrade torchguard, or use an older mypy. If other plugins are"
            " listed, list torchguard first",
        ]
    )

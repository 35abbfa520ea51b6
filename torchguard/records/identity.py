"""What makes a finding the same one after an edit, or on another machine."""

import re
from contextlib import suppress

from torchguard.process.unpatched import os

INSTALLED = "<site-packages>/"
NOTEBOOK = "<notebook>"

_PACKAGE_FOLDER = re.compile(r"(?s)(?:.*[/\\])?(?:site|dist)-packages[/\\]")
# A kernel names each cell after its process or its place in the history.
_KERNEL_CELL = re.compile(r"[/\\]ipykernel_\d+[/\\]\d+\.py$|^<ipython-input-|^<cell \d")


def is_fileless(path: str) -> bool:
    """Whether `path` is no path, but a name such as ``<string>``."""
    return not path or path.startswith("<")


def portable(path: str) -> str:
    """`path` less what differs between environments. What it changes becomes fileless."""
    if _KERNEL_CELL.search(path):
        return NOTEBOOK
    if folder := _PACKAGE_FOLDER.match(path):
        return INSTALLED + path[folder.end() :].replace("\\", "/")
    return path


def resolved(path: str) -> str:
    """`path` with the links among its folders followed."""
    if not is_fileless(path):
        folder, name = os.path.split(path)
        with suppress(ValueError):  # A NUL.
            return os.path.join(os.path.realpath(folder), name)
    return path


def code_of(source: str) -> str:
    """A line without what formatters and reviewers change: indent, spacing, quotes and comment."""
    code = re.sub(r"\s+#.*", "", source.strip().partition("\n")[0])
    return " ".join(code.replace('"', "'").split())

"""Notes which files this process reads that an earlier run of `repro` wrote. Paths only.

The time of a file's last change tells who wrote it, also where native code did.
"""

import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import ModuleType
from typing import Any

from torchguard.model.reads import Earlier
from torchguard.model.unpatched import json, open, os, time

_NOT_THE_PROGRAMS = ("/proc/", "/sys/")
_MADE_BY_TOOLS = ("__pycache__", "torchinductor_", ".triton", "torch_extensions", "torchelastic_")


def install() -> None:
    if (earlier := Earlier.from_environment()) is None:
        return
    noted: set[str] = set()

    def note(name: Any) -> None:
        with suppress(Exception):
            status = os.stat(path := os.path.abspath(os.fsdecode(name)))
            is_theirs = earlier.since <= status.st_mtime <= earlier.until
            if is_theirs and stat.S_ISREG(status.st_mode) and status.st_size and is_news(path):
                noted.add(path)
                with open(earlier.log, "a") as log:
                    log.write(json.dumps([path, status.st_mtime, time.time()]) + "\n")

    def is_news(path: str) -> bool:
        is_ours = path.startswith((os.path.dirname(earlier.log), *_NOT_THE_PROGRAMS))
        return not (is_ours or path in noted or any(part in path for part in _MADE_BY_TOOLS))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_TRUNC):
            note(arguments[0])

    sys.addaudithook(audit)
    _watch_safetensors(note)


def _watch_safetensors(note: Callable[[Any], None]) -> None:
    """It opens files natively."""

    def wrap(module: ModuleType) -> None:
        if original := getattr(module, "load_file", None):

            @wraps(original)
            def load_file(filename: Any, *args: Any, **kwargs: Any) -> Any:
                note(filename)
                return original(filename, *args, **kwargs)

            vars(module)["load_file"] = load_file

    with suppress(ImportError):
        import wrapt

        wrapt.register_post_import_hook(wrap, "safetensors.torch")

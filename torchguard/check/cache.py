"""The folder .torchguard_cache. Whatever goes wrong with it only costs time."""

import hashlib
import json
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torchguard.analysis.cache_inputs import source_digest

FOLDER = ".torchguard_cache"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def digest_of(*values: object) -> str:
    return digest(json.dumps(values).encode())


def package_folder(name: str) -> Path:
    """Where a package lies, without importing it."""
    spec = find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def _tool_digest() -> bytes:
    """Changes with the checks, with mypy and with Python."""
    mypy = (package_folder("mypy") / "version.py").read_bytes()
    return digest(f"{sys.version}{source_digest()}".encode() + mypy).encode()


class Cache:
    """Each entry is JSON, replaced in one step, under a checksum of itself and of the tool."""

    def __init__(self, workspace: str, *, enabled: bool) -> None:
        self._folder = Path(workspace, FOLDER)
        self.enabled = enabled

    def load(self, name: str) -> dict[str, Any]:
        if self.enabled:
            with suppress(OSError):
                checksum, _, body = (self._folder / name).read_bytes().partition(b"\n")
                if checksum == _checksum(body):
                    return dict(json.loads(body))
        return {}

    def save(self, name: str, entry: dict[str, Any]) -> None:
        if not self.enabled:
            return
        body = json.dumps(entry, separators=(",", ":"), default=vars).encode()
        draft = self._folder / f"{name}.{os.urandom(6).hex()}"
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            with suppress(FileExistsError), open(self._folder / ".gitignore", "x") as file:
                file.write("*\n")
            try:
                draft.write_bytes(b"\n".join([_checksum(body), body]))
                draft.replace(self._folder / name)
            finally:
                draft.unlink(missing_ok=True)


def _checksum(body: bytes) -> bytes:
    return digest(_tool_digest() + body).encode()

"""The file from which `--torchguard-replay` gives one test the generator states that it had."""

import hashlib
from typing import Any, TypedDict

import pytest

from torchguard.process.unpatched import json, open, os

_VERSION = 1
_KIND = "torchguard: the generator states of a failed test"


class SavedStretch(TypedDict):
    start: dict[str, Any]
    end: dict[str, str]
    """A checksum for each generator that it used."""
    ran_earlier: bool
    """It is a fixture that was set up for an earlier test."""


class SavedTest(TypedDict):
    test: str
    stretches: dict[str, SavedStretch]


def checksum(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_states(folder: str, saved: SavedTest) -> str:
    """Returns the path."""
    digest = checksum(saved)
    path = os.path.join(folder, f"states-{digest[:8]}.json")
    os.makedirs(folder, exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.write(json.dumps({"kind": _KIND, "version": _VERSION, "checksum": digest, **saved}))
    return path


def read_states(path: str) -> SavedTest:
    try:
        with open(path, "rb") as file:
            found = json.loads(file.read())
    except OSError as error:
        raise cannot_replay(path, error.strerror or str(error)) from None
    except (ValueError, RecursionError):
        raise cannot_replay(path, "it is damaged, or is not a file of generator states") from None
    if not isinstance(found, dict) or found.get("kind") != _KIND:
        raise cannot_replay(path, "it is not a file of generator states")
    if found.get("version") != _VERSION:
        raise cannot_replay(path, "another release of torchguard wrote it")
    saved: SavedTest = {"test": found.get("test", ""), "stretches": found.get("stretches", {})}
    if checksum(saved) != found.get("checksum"):
        raise cannot_replay(path, "it is damaged: its contents do not match its checksum")
    return saved


def cannot_replay(path: str, cause: str) -> pytest.UsageError:
    return pytest.UsageError(
        f"torchguard: cannot replay {path}: {cause}. Run the suite with --torchguard again, and"
        " copy the command that it prints for the failed test."
    )

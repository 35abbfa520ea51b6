"""The settings that a guarded process passes to its child processes, in the environment."""

import sys
from dataclasses import asdict, dataclass, replace
from typing import TypedDict

from torchguard.guard import FROM_SPAWNER, VARIABLE
from torchguard.model.config import Mode
from torchguard.model.pytorch.switch import Value
from torchguard.model.record import Found
from torchguard.process.unpatched import json, os


class Reset(TypedDict):
    """A switch that the parent set outside the API, and the finding if the child goes without."""

    switch: str
    value: Value
    finding: Found
    announce: bool


@dataclass
class Spawned:
    """What only a child of multiprocessing is told, since it runs the same program."""

    project: str
    program: tuple[str, str]
    rank: int | None
    resets: list[Reset]
    seeded: bool = False
    """Whether the parent had seeded torch."""
    parent: int = 0
    """The process that asked for the child. A fork server may stand between them."""


@dataclass
class Inheritance:
    folder: str = ""
    run: str = ""
    job: str = ""
    """The launcher's job that `run` was derived from, if any."""
    mode: Mode | None = None
    enforced_at: tuple[str, int] | None = None
    """The line that imported `enforce`. It binds only the children that run the same program."""
    in_test_run: bool = False
    spawned: Spawned | None = None
    for_fork_server: Spawned | None = None
    """It imports the main module as a child does, but is handed only the environment."""

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    def publish(self) -> None:
        """Put it in the environment, for every process that is started from now on."""
        global _published
        _published = replace(self, spawned=None)
        os.environ[VARIABLE] = _published.to_text()


_published: Inheritance | None = None
_from_environment = os.environ.get(VARIABLE, "{}")


def published() -> Inheritance:
    return _published or Inheritance()


def is_fork_server() -> bool:
    """Also in a fork of it that has not yet begun its work."""
    processes = sys.modules.get("multiprocessing.process")
    is_its_command = any("multiprocessing.forkserver import main" in w for w in sys.orig_argv)
    return is_its_command and processes is not None and processes.parent_process() is None


def inherited() -> Inheritance:
    """What this process was handed, if it can be read."""
    try:
        fields = json.loads(FROM_SPAWNER.get(os.getpid(), _from_environment))
        spawned, served = fields.pop("spawned", None), fields.pop("for_fork_server", None)
        if served and is_fork_server() and served["parent"] == os.getppid():
            spawned = spawned or served
        return Inheritance(**fields, spawned=spawned and Spawned(**spawned))
    except (ValueError, TypeError, AttributeError, KeyError):
        return Inheritance()

"""How `repro` learns that one run read what an earlier one wrote."""

from contextlib import suppress
from typing import NamedTuple

from torchguard.model.unpatched import json, open, os

EARLIER_VARIABLE = "TORCHGUARD_EARLIER"


class FileRead(NamedTuple):
    path: str
    written: float
    read: float


class Earlier(NamedTuple):
    """When the earlier runs ran. Reaches every process of the command through the environment."""

    since: float
    until: float
    log: str
    """Where a process appends a FileRead, as a line of JSON."""

    def to_text(self) -> str:
        return json.dumps(self)

    @staticmethod
    def from_environment() -> "Earlier | None":
        return (
            Earlier(*json.loads(os.environ[EARLIER_VARIABLE]))
            if EARLIER_VARIABLE in os.environ
            else None
        )

    def reads(self) -> list[FileRead]:
        found = []
        with suppress(OSError), open(self.log, "rb") as log:
            for line in log:
                with suppress(ValueError, TypeError):
                    found.append(FileRead(*json.loads(line)))
        return found

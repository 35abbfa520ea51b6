"""The source files and settings of one run of `check`. Each file is read and decoded once."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torchguard.analysis.cache_inputs import configs_by_folder
from torchguard.check.cache import digest
from torchguard.check.decoding import BadSource, read_bytes
from torchguard.check.notebooks import SourceFile, read_source
from torchguard.model.config import Config
from torchguard.model.findings import Finding, Place, Span


class Workspace:
    def __init__(self, root: str, files: set[str], adjust: Callable[[Config], Config]) -> None:
        self.root = root
        self.files = files
        self.digests: dict[str, str] = {}
        """Of the files that have been read."""
        self._contents: dict[str, bytes | SourceFile | BadSource] = {}
        self._configs = configs_by_folder(root, adjust)

    def config(self, path: str) -> Config:
        """The settings for a file. Raises ConfigError."""
        return self._configs(os.path.dirname(path))

    def digest(self, path: str) -> str:
        if path not in self.digests:
            try:
                self._contents[path] = data = read_bytes(path)
                self.digests[path] = digest(data)
            except BadSource as error:
                self._contents[path], self.digests[path] = error, str(error)
        return self.digests[path]

    def source(self, path: str) -> SourceFile:
        """Raises BadSource."""
        self.digest(path)
        data = self._contents[path]
        if isinstance(data, BadSource):
            raise data
        if isinstance(data, bytes):
            self._contents[path] = data = read_source(path, data)
        return data

    def code(self, path: str) -> str:
        """Empty for a bad file, which is reported where it is checked."""
        with suppress(BadSource):
            return self.source(path).code
        return ""


@dataclass
class CheckOutcome:
    """What was found in one file or in many."""

    findings: list[Finding] = field(default_factory=list)
    problems: list[Place] = field(default_factory=list)

    def add(self, other: "CheckOutcome") -> None:
        self.findings += other.findings
        self.problems += other.problems

    @staticmethod
    def from_json(data: dict[str, Any]) -> "CheckOutcome":
        """From its JSON in the cache."""
        findings = [
            found
            | {
                "related": tuple(Place(**place) for place in found["related"]),
                "span": found["span"] and Span(**found["span"]),
            }
            for found in data["findings"]
        ]
        return CheckOutcome(
            [Finding(**f) for f in findings], [Place(**p) for p in data["problems"]]
        )

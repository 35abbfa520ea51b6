"""Parses files into outlines and summaries, and keeps no more of their trees than is useful."""

import gc
from collections.abc import Collection
from typing import NamedTuple

from torchguard.check.cache import digest
from torchguard.check.decoding import BadSource
from torchguard.check.workspace import Workspace
from torchguard_mypy.outline import Outline
from torchguard_mypy.parsing import TOO_DEEP, parse_module
from torchguard_mypy.summarize import summarize
from torchguard_mypy.summary import Summary
from torchguard_mypy.walk import outline_module

_KEPT_CHARACTERS = 40_000_000
"""How much source may wait for its check as a tree. A tree takes some 20 times as much memory."""


class Unit(NamedTuple):
    """A file under one of the names that it is imported by."""

    path: str
    module: str


class Sources:
    def __init__(self, workspace: Workspace, stored: dict[str, dict[str, list[str]]]) -> None:
        """`stored` has, by path and module, a file's digest, its summary's digest and the JSON."""
        self._workspace = workspace
        self.stored = stored
        self.awaited: Collection[Unit] = ()
        """Those that are yet to be checked."""
        self.kept: dict[Unit, Outline] = {}
        self._kept_characters = 0
        self._summaries: dict[Unit, Summary | None] = {}

    def summary(self, unit: Unit) -> Summary | None:
        """None for a file that cannot be parsed."""
        if unit not in self._summaries:
            text = self._entry(unit)[2]
            if unit not in self._summaries:
                self._summaries[unit] = Summary.from_json(text) if text else None
        return self._summaries[unit]

    def summary_digest(self, unit: Unit) -> str:
        return self._entry(unit)[1]

    def outline(self, unit: Unit, *, native: bool = True) -> Outline:
        """Raises BadSource."""
        if native and (outline := self.kept.pop(unit, None)):
            return outline
        code = self._workspace.source(unit.path).code
        try:
            outline = outline_module(parse_module(code, *unit, native=native), code)
            if self._current_entry(unit) is None:
                self._record(unit, summarize(outline))
        except SyntaxError as error:
            raise BadSource(f"cannot be parsed: {error.msg}", error.lineno or 0) from None
        except RecursionError:
            raise BadSource(f"cannot be parsed: {TOO_DEEP}") from None
        return outline

    def _entry(self, unit: Unit) -> list[str]:
        if self._current_entry(unit) is None:
            self._read(unit)
            gc.collect(0)
        return self.stored[unit.path][unit.module]

    def _read(self, unit: Unit) -> None:
        try:
            outline = self.outline(unit)
        except BadSource:
            self._record(unit, None)
            return
        if unit in self.awaited and self._kept_characters < _KEPT_CHARACTERS:
            self.kept[unit] = outline
            self._kept_characters += len(outline.source)

    def _current_entry(self, unit: Unit) -> list[str] | None:
        entry = self.stored.get(unit.path, {}).get(unit.module)
        return entry if entry and entry[0] == self._workspace.digest(unit.path) else None

    def _record(self, unit: Unit, summary: Summary | None) -> None:
        self._summaries[unit] = summary
        text = summary.to_json() if summary else ""
        entry = [self._workspace.digest(unit.path), digest(text.encode()), text]
        self.stored.setdefault(unit.path, {})[unit.module] = entry

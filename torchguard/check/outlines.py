"""Parses files into outlines and summaries, caches those, and limits the memory that trees take."""

import gc
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mypy.nodes import FuncDef

from torchguard.analysis.checks import needs_function_bodies
from torchguard.analysis.project.summarize import summarize
from torchguard.analysis.project.summary import ModuleSummary
from torchguard.analysis.tree.outline import Outline
from torchguard.analysis.tree.parsing import TOO_DEEP, parse_module
from torchguard.analysis.tree.walk import outline_module
from torchguard.check.cache import digest
from torchguard.check.decoding import BadSource, own_fault
from torchguard.check.workspace import Workspace
from torchguard.process.gc_pause import collector_paused

_WORTH_HIDING = 20_000  # Fewer new objects than this are left for the next collection.
_KEPT_CHARACTERS = 36_000_000
"""How much source may wait for its check as a tree, which takes some 25 times as much memory.

A file without its function bodies counts a third. Past the limit, files are parsed twice.
"""


class ModuleFile(NamedTuple):
    """A file under one of the names that it is imported by."""

    path: str
    module: str


class Outlines:
    def __init__(self, workspace: Workspace, stored: dict[str, dict[str, list[str]]]) -> None:
        """`stored` has, by path and module, a file's digest, its summary's digest and the JSON."""
        self._workspace = workspace
        self.stored = stored
        self._awaited: set[ModuleFile] = set()
        self._on_read: Callable[[ModuleFile], None] = lambda unit: None
        self._kept: dict[ModuleFile, Outline] = {}
        self._kept_characters = 0
        self._summaries: dict[ModuleFile, ModuleSummary | None] = {}

    def expect(self, units: Iterable[ModuleFile], on_read: Callable[[ModuleFile], None]) -> None:
        """These will be checked, so their trees are worth keeping."""
        self._awaited, self._on_read = set(units), on_read

    def release(self, unit: ModuleFile) -> None:
        self._awaited.discard(unit)
        self._kept.pop(unit, None)
        gc.collect(0)

    def summary(self, unit: ModuleFile) -> ModuleSummary | None:
        """None for a file that cannot be parsed."""
        if unit not in self._summaries:
            text = self._entry(unit)[2]
            if unit not in self._summaries:
                self._summaries[unit] = ModuleSummary.from_json(text) if text else None
        return self._summaries[unit]

    def summary_digest(self, unit: ModuleFile) -> str:
        return self._entry(unit)[1]

    def outline(
        self, unit: ModuleFile, words: Collection[str] = (), *, native: bool = True
    ) -> Outline:
        """Function bodies that cannot matter are dropped, unless the text has one of `words`.

        Raises BadSource.
        """
        kept = self._kept.pop(unit, None) if native else None
        if kept and (kept.complete or not any(word in kept.source for word in words)):
            return kept
        code = self._workspace.source(unit.path).code
        try:
            tree = parse_module(code, *unit, native=native)
            outline = outline_module(tree, code, complete=needs_function_bodies(code))
            # A summary that failed for an importer fails again here, where the file is named.
            if not (entry := self._current_entry(unit)) or not entry[2]:
                self._record(unit, summarize(outline))
        except SyntaxError as error:
            raise BadSource(f"cannot be parsed: {error.msg}", error.lineno or 0) from None
        except RecursionError:
            raise BadSource(f"cannot be parsed: {TOO_DEEP}") from None
        except Exception as error:
            raise own_fault(error) from error
        if not outline.complete and not any(word in code for word in words):
            for scope in outline.definitions:
                if isinstance(scope.node, FuncDef):
                    scope.node.body.body = []
        return outline

    def _entry(self, unit: ModuleFile) -> list[str]:
        if self._current_entry(unit) is None:
            self._read(unit)
            if unit not in self._kept:
                gc.collect(0)
            elif gc.get_count()[0] > _WORTH_HIDING:
                gc.freeze()  # What was just made will stay, so no collection need scan it.
        return self.stored[unit.path][unit.module]

    def _read(self, unit: ModuleFile) -> None:
        try:
            outline = self.outline(unit)
        except BadSource:
            self._record(unit, None)
            return
        if unit in self._awaited:
            self._on_read(unit)
            if self._kept_characters < _KEPT_CHARACTERS:
                self._kept[unit] = outline
                self._kept_characters += len(outline.source) // (1 if outline.complete else 3)

    def _current_entry(self, unit: ModuleFile) -> list[str] | None:
        entry = self.stored.get(unit.path, {}).get(unit.module)
        return entry if entry and entry[0] == self._workspace.digest(unit.path) else None

    def _record(self, unit: ModuleFile, summary: ModuleSummary | None) -> None:
        self._summaries[unit] = summary
        text = summary.to_json() if summary else ""
        entry = [self._workspace.digest(unit.path), digest(text.encode()), text]
        self.stored.setdefault(unit.path, {})[unit.module] = entry


@contextmanager
def manual_gc() -> Iterator[None]:
    """Left alone, the garbage collector scans the waiting trees again and again."""
    with collector_paused():
        # What an earlier run froze is garbage by now. After the last run, freeing it would only
        # delay the end of the process.
        if gc.get_freeze_count():
            gc.unfreeze()
            gc.collect()
        yield

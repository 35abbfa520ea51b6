"""Reads the close watch's files of one run."""

import glob
import os
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torchguard.model.errors import ToolError
from torchguard.model.findings import display_path
from torchguard.process.caching import computed_once
from torchguard.records.json_lines import Damaged, numbered_lines, parse
from torchguard.records.json_lines import field as typed
from torchguard.repro.protocol import watch
from torchguard.repro.protocol.watch import EntryKind, Read, Sign, WatchedEvent, WatchedSite, Writer

_NOWHERE = WatchedSite(0, "", 0, "", "", [])


@dataclass(eq=False, slots=True)
class Happening:
    """An event, among the others of its process."""

    process: "WatchedProcess"
    number: int
    kind: EntryKind
    name: str
    site: WatchedSite
    parent: "Happening | None"
    under: "Happening | None"
    reads: dict[str, Read]
    writes: dict[str, str | None]
    signs: dict[Sign, int]
    children: list["Happening"] = field(default_factory=list)
    turn: int = 0
    """How often the same code had run before."""
    is_consumed: bool = False
    """An operation has read one of its tensors."""

    @property
    def key(self) -> Hashable:
        """Equal for the same code in another checkout, whose paths and line numbers may differ."""
        site = self.site
        return self.kind, self.name, site.function, site.text, *(name for *_, name in site.library)

    def callers(self) -> Iterator["Happening"]:
        """The lines that were running, innermost first."""
        event = self
        while event.parent and event.parent.parent:
            yield (event := event.parent)

    def written_by(self, writer: Writer) -> "Happening | None":
        number = writer if isinstance(writer, int | None) else writer[0]
        return self.process.known.get(number or 0)


class WatchedProcess:
    def __init__(self, path: str, header: object) -> None:
        if (version := typed(header, "version", int)) > watch.VERSION:
            raise ToolError(f"{display_path(path)} has version {version}; upgrade torchguard")
        self.identity = typed(header, "host", str), typed(header, "pid", int)
        self.parent_identity = self.identity[0], typed(header, "parent", int)
        starter = typed(header, "starter", int, self.parent_identity[1])
        self.starter_identity = self.identity[0], starter
        self.parent: WatchedProcess | None = None
        self.starter: WatchedProcess | None = None
        self._inherits = typed(header, "inherits", int)
        self._path = path
        self._sites: dict[int, WatchedSite] = {}
        self._own: dict[int, Happening] = {}
        self._by_key: dict[Hashable, list[Happening]] = {}

    @computed_once
    def known(self) -> Mapping[int, Happening]:
        """By number, with those from before a fork. The file is read up to its first damage."""
        known: Mapping[int, Happening] = self._own
        if self.parent and self._inherits:
            known = ChainMap(self._own, self.parent.known)  # type: ignore[arg-type]
            self._sites = dict(self.parent._sites)
        with suppress(Damaged, OSError, LookupError, TypeError, ValueError):
            rows: Iterator[Any] = (parse(line) for _, line in numbered_lines(self._path))
            next(rows, None)
            for tag, *row in rows:
                if tag == "site":
                    self._sites[row[0]] = WatchedSite(*row)
                elif tag == "wrote" and row[0] in self._own:
                    self._own[row[0]].writes.update(row[1])
                elif tag == "event":
                    self._add(WatchedEvent(*row), known)
        return known

    @property
    def events(self) -> list[Happening]:
        return list(self._own.values()) if self.known else []

    @property
    def by_key(self) -> dict[Hashable, list[Happening]]:
        return self._by_key if self.known else {}

    @computed_once
    def by_value(self) -> dict[str, list[Happening]]:
        """Those that wrote each digest."""
        found = defaultdict(list)
        for event in self.events:
            for digest in filter(None, event.writes.values()):
                found[digest].append(event)
        return dict(found)

    def _add(self, row: WatchedEvent, known: Mapping[int, Happening]) -> None:
        parent, under = known.get(row.parent or 0), known.get(row.under or 0)
        site = self._sites.get(row.site or 0, _NOWHERE)
        self._own[row.number] = event = Happening(
            self, row.number, row.kind, row.name, site, parent, under, *row[-3:]
        )
        turns = self._by_key.setdefault(event.key, [])
        event.turn = len(turns)
        turns.append(event)
        if parent and parent.process is self:
            parent.children.append(event)
        for label, (_, writer, _) in row.reads.items() if row.kind != "line" else ():
            if isinstance(writer, list) and label != watch.STATE and writer[0] in known:
                known[writer[0]].is_consumed = True


def read_watches(run: str) -> dict[tuple[str, int], WatchedProcess]:
    """By host and process id. Only the headers are read at once. Raises ToolError."""
    found = {}
    for name in sorted(glob.glob(f"*{watch.SUFFIX}", root_dir=run)):
        path = os.path.join(run, name)
        with suppress(Damaged, OSError):
            process = WatchedProcess(path, parse(next(numbered_lines(path), (0, ""))[1]))
            found[process.identity] = process
    for process in found.values():
        process.parent = found.get(process.parent_identity)
        process.starter = found.get(process.starter_identity)
    return found

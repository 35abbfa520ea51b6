"""Reads the close watch's files of one run."""

import glob
import os
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from torchguard.process.caching import computed_once
from torchguard.records.json_lines import (
    Damaged,
    first_line,
    numbered_lines,
    parse,
    refuse_newer,
    validate,
)
from torchguard.repro.protocol import watch
from torchguard.repro.protocol.watch import EntryKind, Read, Sign, WatchedEvent, WatchedSite, Writer

_NOWHERE = WatchedSite(0, "", 0, "", "", [])


@dataclass(eq=False, slots=True)
class GraphEvent:
    """An event, among the others of its process."""

    process: "WatchedProcess"
    number: int
    kind: EntryKind
    name: str
    site: WatchedSite
    parent: "GraphEvent | None"
    under: "GraphEvent | None"
    reads: dict[str, Read]
    writes: dict[str, str | None]
    signs: dict[Sign, int]
    children: list["GraphEvent"] = field(default_factory=list)
    turn: int = 0
    """How often the same code had run before."""
    is_consumed: bool = False
    """An operation has read one of its tensors."""

    @property
    def key(self) -> Hashable:
        """Equal for the same code in another checkout, whose paths and line numbers may differ."""
        site = self.site
        return self.kind, self.name, site.function, site.text, *(name for *_, name in site.library)

    @property
    def module(self) -> watch.RunningModule | None:
        return self.process.modules.get(self.site.number)

    @property
    def fields(self) -> list[watch.WatchedField]:
        return self.process.fields.get(self.site.number, [])

    def callers(self) -> Iterator["GraphEvent"]:
        """The lines that were running, innermost first."""
        event = self
        while event.parent and event.parent.parent:
            yield (event := event.parent)

    def written_by(self, writer: Writer) -> "GraphEvent | None":
        number = writer if isinstance(writer, int | None) else writer[0]
        return self.process.known.get(number or 0)


class WatchedProcess:
    def __init__(self, path: str) -> None:
        """Raises Damaged, OSError and ToolError."""
        first = first_line(path)
        refuse_newer(first, path, "line-by-line trace", watch.VERSION)
        header = validate(first, watch.WatchHeader)
        self.identity = header["host"], header["pid"]
        self.parent_identity = header["host"], header["parent"]
        self.starter_identity = header["host"], header.get("starter", header["parent"])
        self.parent: WatchedProcess | None = None
        self.starter: WatchedProcess | None = None
        self._inherits = header["inherits"]
        self._path = path
        self._displaced_after: int | None = None
        self._sites: dict[int, WatchedSite] = {}
        self.modules: dict[int, watch.RunningModule] = {}
        self.fields: dict[int, list[watch.WatchedField]] = {}
        self._slept_after: list[int] = []
        self._own: dict[int, GraphEvent] = {}
        self._by_key: dict[Hashable, list[GraphEvent]] = {}

    @computed_once
    def known(self) -> Mapping[int, GraphEvent]:
        """By number, with those from before a fork. The file is read up to its first damage."""
        known: Mapping[int, GraphEvent] = self._own
        if self.parent and self._inherits:
            known = ChainMap(self._own, self.parent.known)  # type: ignore[arg-type]
            self._sites = dict(self.parent._sites)
            self.modules, self.fields = dict(self.parent.modules), dict(self.parent.fields)
            self._slept_after = [n for n in self.parent._slept_after if n < self._inherits]
        with suppress(Damaged, OSError):
            for _, line in islice(numbered_lines(self._path), 1, None):
                match parse(line):
                    case ["event", *row]:
                        self._add(validate(row, WatchedEvent), known)
                    case ["site", *row]:
                        site = validate(row, WatchedSite)
                        self._sites[site.number] = site
                    case ["wrote", *row]:
                        number, writes = validate(row, watch.WatchedWrites)
                        if number in self._own:
                            self._own[number].writes.update(writes)
                    case ["module", int(number), row]:
                        self.modules[number] = validate(row, watch.RunningModule)
                    case ["fields", int(number), list(rows)]:
                        self.fields[number] = [validate(row, watch.WatchedField) for row in rows]
                    case [watch.SLEPT]:
                        self._slept_after.append(next(reversed(self._own), 0))
                    case [watch.DISPLACED]:
                        self._displaced_after = next(reversed(self._own), 0)
                    case [str(), *_]:
                        pass  # A row of a later release.
                    case _:
                        break
        return known

    def lost_lines_before(self, number: int) -> bool:
        return bool(self.known) and (self._displaced_after or number) < number

    def slept_between(self, earlier: int, later: int) -> bool:
        return any(earlier <= number < later for number in self._slept_after)

    @property
    def sites(self) -> list[WatchedSite]:
        return list(self._sites.values()) if self.known else []

    @property
    def events(self) -> list[GraphEvent]:
        return list(self._own.values()) if self.known else []

    @property
    def by_key(self) -> dict[Hashable, list[GraphEvent]]:
        return self._by_key if self.known else {}

    @computed_once
    def by_value(self) -> dict[str, list[GraphEvent]]:
        """Those that wrote each digest."""
        found = defaultdict(list)
        for event in self.events:
            for digest in filter(None, event.writes.values()):
                found[digest].append(event)
        return dict(found)

    def _add(self, row: WatchedEvent, known: Mapping[int, GraphEvent]) -> None:
        parent, under = known.get(row.parent or 0), known.get(row.under or 0)
        site = self._sites.get(row.site or 0, _NOWHERE)
        self._own[row.number] = event = GraphEvent(
            self, row.number, row.kind, row.name, site, parent, under, *row[-3:]
        )
        turns = self._by_key.setdefault(event.key, [])
        event.turn = len(turns)
        turns.append(event)
        if parent and parent.process is self:
            parent.children.append(event)
        for label, (_, writer, _) in row.reads.items() if row.kind != "line" else ():
            if isinstance(writer, tuple) and label != watch.STATE and writer[0] in known:
                known[writer[0]].is_consumed = True


def read_watches(run: str) -> dict[tuple[str, int], WatchedProcess]:
    """By host and process id. Only the headers are read at once. Raises ToolError."""
    found = {}
    for name in sorted(glob.glob(f"*{watch.SUFFIX}", root_dir=run)):
        path = os.path.join(run, name)
        with suppress(Damaged, OSError):
            process = WatchedProcess(path)
            found[process.identity] = process
    for process in found.values():
        process.parent = found.get(process.parent_identity)
        process.starter = found.get(process.starter_identity)
    return found

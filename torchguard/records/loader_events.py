"""What one process noted about its data loading, to be compared with the others."""

from dataclasses import MISSING, dataclass, fields
from typing import Any

from torchguard.model.findings import Place
from torchguard.records.json_lines import field, optional_number, places


@dataclass(frozen=True, slots=True)
class MadeAt:
    """The line that made a loader or split."""

    path: str
    line: int
    source: str
    stack: tuple[Place, ...]


@dataclass(slots=True)
class EpochSeen:
    origin: MadeAt
    name: str
    series: str
    job: str
    rank: int | None
    seed: int | None
    seeds_workers: bool
    trains: bool
    undone: int = 0


@dataclass(slots=True)
class StreamSeen:
    epoch: str
    worker: int | None
    generator: str
    held: bool
    state: str
    items: str
    undone: int = 0


@dataclass(slots=True)
class SplitSeen:
    origin: MadeAt
    job: str
    rank: int
    data: str
    parts: str
    sampler: bool = False


class LoaderEvents:
    def __init__(self) -> None:
        self.epochs: list[EpochSeen] = []
        self.streams: list[StreamSeen] = []
        self.splits: list[SplitSeen] = []
        self.by_id: dict[int, EpochSeen | StreamSeen] = {}

    def epoch(self, event: object) -> None:
        epoch = EpochSeen(
            _origin(event), field(event, "epoch", str), *_values(event, EpochSeen, after=2)
        )
        self.by_id[field(event, "id", int)] = epoch
        self.epochs.append(epoch)

    def stream(self, event: object) -> None:
        stream = self.by_id[field(event, "id", int)] = StreamSeen(*_values(event, StreamSeen))
        self.streams.append(stream)

    def split(self, event: object) -> None:
        values = _values(event, SplitSeen, after=1)
        split = SplitSeen(_origin(event), *values)
        split.sampler = field(event, "sampler", bool, False)
        self.splits.append(split)


def _values(event: object, kind: Any, after: int = 0) -> list[Any]:
    """For the required fields of a dataclass, each from the key of its name."""
    wanted: list[Any] = [f for f in fields(kind)[after:] if f.default is MISSING]
    return [
        field(event, f.name, f.type) if isinstance(f.type, type) else optional_number(event, f.name)
        for f in wanted
    ]


def _origin(event: object) -> MadeAt:
    path, line = field(event, "path", str), field(event, "line", int)
    return MadeAt(path, line, field(event, "source", str, ""), places(event, "stack"))

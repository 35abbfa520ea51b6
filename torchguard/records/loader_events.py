"""What one process noted about its data loading, to be compared with the others."""

from dataclasses import dataclass

from torchguard.model.findings import Place
from torchguard.records.events import field, optional_number, places


@dataclass(frozen=True, slots=True)
class Origin:
    """The line that made a loader or split."""

    path: str
    line: int
    source: str
    stack: tuple[Place, ...]


@dataclass(slots=True)
class Epoch:
    origin: Origin
    name: str
    series: str
    job: str
    rank: int | None
    seed: int | None
    seeds_workers: bool
    trains: bool
    undone: int = 0


@dataclass(slots=True)
class Stream:
    epoch: str
    worker: int | None
    generator: str
    held: bool
    state: str
    items: str
    undone: int = 0


@dataclass(slots=True)
class Split:
    origin: Origin
    job: str
    rank: int
    data: str
    parts: str


class Observations:
    def __init__(self) -> None:
        self.epochs: list[Epoch] = []
        self.streams: list[Stream] = []
        self.splits: list[Split] = []
        self.by_id: dict[int, Epoch | Stream] = {}

    def epoch(self, event: object) -> None:
        epoch = self.by_id[field(event, "id", int)] = Epoch(
            _origin(event),
            field(event, "epoch", str),
            field(event, "series", str),
            field(event, "job", str),
            optional_number(event, "rank"),
            optional_number(event, "seed"),
            field(event, "seeds_workers", bool),
            field(event, "trains", bool),
        )
        self.epochs.append(epoch)

    def stream(self, event: object) -> None:
        stream = self.by_id[field(event, "id", int)] = Stream(
            field(event, "epoch", str),
            optional_number(event, "worker"),
            field(event, "generator", str),
            field(event, "held", bool),
            field(event, "state", str),
            field(event, "items", str),
        )
        self.streams.append(stream)

    def split(self, event: object) -> None:
        job, rank = field(event, "job", str), field(event, "rank", int)
        data, parts = field(event, "data", str), field(event, "parts", str)
        self.splits.append(Split(_origin(event), job, rank, data, parts))


def _origin(event: object) -> Origin:
    path, line = field(event, "path", str), field(event, "line", int)
    return Origin(path, line, field(event, "source", str, ""), places(event, "stack"))

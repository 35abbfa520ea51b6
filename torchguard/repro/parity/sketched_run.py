"""Reads the sketches of one run, adds up its ranks, and learns its noise from a shaken run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from torchguard.model.errors import ToolError
from torchguard.model.findings import Place, display_path
from torchguard.records.grouping import grouped
from torchguard.records.json_lines import Damaged, EventTypes, numbered_lines, parse
from torchguard.repro.protocol import sketches
from torchguard.repro.protocol.sketches import EPSILON, OperationEntry, TensorEntry, ValueEntry
from torchguard.repro.protocol.trace import At

_LINES: EventTypes[sketches.SketchLine] = EventTypes(sketches.SketchLine)
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53)
_FOLDING = [math.sqrt(prime / 24) for prime in _PRIMES]
"""Plain sums would cancel some elements' signs exactly, and be blind there. Never change it."""

WeightStage: TypeAlias = Literal["initial", "unclipped", "gradients", "update", "buffers"]


@dataclass
class Sketch:
    sums: list[float]
    size: float
    """The tensor's norm."""
    noise: float = 0.0
    """How far the sums moved when the run was shaken."""
    is_finite: bool = True

    def distance(self, other: "Sketch") -> float:
        return math.dist(*alike(self.sums, other.sums))


class WeightSketch(NamedTuple):
    by_place: Sketch
    by_value: Sketch | None
    shape: tuple[int, ...]


class ValueKey(NamedTuple):
    module: str
    turn: int
    side: Literal["in", "out"]
    part: str
    width: int


@dataclass
class ModuleValue:
    """Its sketch's size is the root of the sum of squares."""

    key: ValueKey
    is_outermost: bool
    rows: int
    sketch: Sketch
    place: Place | None
    operation: int | None = None


class ModelCall(NamedTuple):
    """Of all ranks at once."""

    values: list[ModuleValue]
    is_whole: bool
    operations: Sequence[list[OperationEntry]] = ()


@dataclass
class SketchedRun:
    steps: int = 0
    """Updates of the weights."""
    ranks: int = 1
    was_stopped: bool = False
    weights: dict[tuple[int, WeightStage], dict[str, WeightSketch]] = field(default_factory=dict)
    """The initial ones stand at step 0."""
    buffers: set[str] = field(default_factory=set)
    calls: dict[tuple[int, bool], list[ModelCall]] = field(default_factory=dict)
    """By step, and by whether they are trained on."""
    losses: dict[int, float] = field(default_factory=dict)
    places: dict[tuple[int, str], Place] = field(default_factory=dict)
    obstacle: Place | None = None

    @property
    def initial(self) -> dict[str, WeightSketch]:
        return self.weights.get((0, "initial"), {})

    def sketches(self) -> Iterator[tuple[object, Sketch]]:
        for at, tensors in self.weights.items():
            for name, weight in tensors.items():
                yield (at, name, "place"), weight.by_place
                if weight.by_value:
                    yield (at, name, "value"), weight.by_value
        for when, calls in self.calls.items():
            for number, call in enumerate(calls):
                yield from (((when, number, i, v.key), v.sketch) for i, v in enumerate(call.values))

    def learn_noise(self, shaken: "SketchedRun") -> None:
        theirs = dict(shaken.sketches())
        for key, sketch in self.sketches():
            if key in theirs:
                sketch.noise = max(sketch.noise, sketch.distance(theirs[key]))


def folded(sums: list[float], count: int) -> list[float]:
    """A shorter sketch of the same tensor."""
    if len(sums) == count:
        return sums
    weighted = [weight * each for weight, each in zip(_FOLDING, sums, strict=False)]
    return [math.fsum(weighted[i::count]) for i in range(count)]


def alike(a: list[float], b: list[float]) -> tuple[list[float], list[float]]:
    count = min(len(a), len(b))
    return folded(a, count), folded(b, count)


def added(parts: Sequence[Sketch]) -> Sketch:
    """Of all their tensors together."""
    columns = zip(*(part.sums for part in parts), strict=True)
    return Sketch(
        [math.fsum(column) for column in columns] if parts else [0.0],
        math.hypot(*(part.size for part in parts)),
        math.hypot(*(part.noise for part in parts)),
        all(part.is_finite for part in parts),
    )


def read_sketches(folder: str, *, was_stopped: bool) -> SketchedRun:
    """Raises ToolError."""
    files = list(filter(None, map(_read, sorted(Path(folder).glob(f"*{sketches.SUFFIX}")))))
    run = SketchedRun(was_stopped=was_stopped)
    for line in (line for file in files for line in file if line["event"] == "obstacle"):
        run.obstacle = run.obstacle or _place(line["at"], line["message"]) or _nowhere(line)
    # A launcher may call a model too, and a loader's worker may meet an obstacle.
    working = [f for f in files if any(line["event"] == "loss" for line in f)]
    working = working or [f for f in files if any(line["event"] == "call" for line in f)]
    working.sort(key=lambda file: file[-1]["rank"])
    if len({file[-1]["rank"] for file in working}) < len(working):
        raise ToolError("several programs ran a model, with no ranks to tell them apart")
    run.ranks = len(working)
    _add_weights(run, working)
    _add_calls(run, working)
    losses = (line for file in working for line in file if line["event"] == "loss")
    for lines in grouped(losses, lambda line: line["step"]):
        run.losses[lines[0]["step"]] = sum(line["value"] for line in lines) / run.ranks
        if place := _place(lines[0]["at"]):
            run.places[lines[0]["step"], "loss"] = place
    return run


def _read(path: Path) -> list[sketches.SketchLine]:
    try:
        lines = (_LINES.validate(parse(text)) for _, text in numbered_lines(str(path)))
        return [line for line in lines if line]
    except (Damaged, OSError) as error:
        raise ToolError(f"cannot read {display_path(str(path))}: {error}") from None


def _add_weights(run: SketchedRun, files: list[list[sketches.SketchLine]]) -> None:
    found: dict[tuple[int, sketches.TensorStage], dict[str, dict[int, TensorEntry]]] = {}
    for rank, file in enumerate(files):
        for line in (line for line in file if line["event"] == "tensors"):
            step, stage = line["step"] * (line["stage"] != "initial"), line["stage"]
            tensors = found.setdefault((step, stage), {})
            for name, entry in line["tensors"].items():
                tensors.setdefault(name, {})[rank] = entry
            if place := _place(line["at"]):
                run.places.setdefault((step, stage), place)
    run.steps = max((step for step, stage in found if stage == "weights"), default=0)
    latest: dict[str, WeightSketch] = {}
    for (step, stage), tensors in sorted(found.items(), key=lambda item: item[0][0]):
        for name, by_rank in tensors.items():
            entries = list(by_rank.values())
            now, kind = _over_ranks(entries), "buffers" if entries[0]["is_buffer"] else "update"
            if stage != "weights":
                run.weights.setdefault((step, stage), {})[name] = now
            elif (before := latest.get(name)) and before.shape == now.shape:
                run.weights.setdefault((step, kind), {})[name] = _change(before, now)  # type: ignore[arg-type]
            if stage in ("initial", "weights"):
                latest[name] = now
            if kind == "buffers":
                run.buffers.add(name)


def _over_ranks(entries: list[TensorEntry]) -> WeightSketch:
    """Shards add up. Of copies the first counts: their mean would hide a missing all-reduce."""
    entries = [entry for entry in entries if entry["is_shard"]] or entries[:1]

    def total(parts: list[list[float]]) -> Sketch:
        sums = [math.fsum(column) for column in zip(*parts, strict=True)]
        return Sketch(sums, math.hypot(*sums), 0.0, all(entry["is_finite"] for entry in entries))

    by_value = [entry["by_value"] for entry in entries]
    return WeightSketch(
        total([entry["by_place"] for entry in entries]),
        total(by_value) if all(by_value) else None,
        tuple(entries[0]["shape"]),
    )


def _change(before: WeightSketch, after: WeightSketch) -> WeightSketch:
    def minus(x: Sketch, y: Sketch) -> Sketch:
        """It is as uncertain as the weights themselves, which are far larger."""
        sums = [a - b for a, b in zip(x.sums, y.sums, strict=True)]
        return Sketch(sums, math.hypot(*sums), EPSILON * x.size, x.is_finite)

    by_value = after.by_value and before.by_value and minus(after.by_value, before.by_value)
    return WeightSketch(minus(after.by_place, before.by_place), by_value, after.shape)


def _add_calls(run: SketchedRun, files: list[list[sketches.SketchLine]]) -> None:
    by_rank: dict[tuple[int, bool], dict[int, list[sketches.CallLine]]] = {}
    for rank, file in enumerate(files):
        reached = {mark for line in file if line["event"] == "reached" for mark in line["marks"]}
        for line in (line for line in file if line["event"] == "call"):
            is_trained_on = line["has_gradients"] and (
                line["mark"] is None or line["mark"] in reached
            )
            when = line["step"], is_trained_on and run.steps > 0
            by_rank.setdefault(when, {}).setdefault(rank, []).append(line)
    for when, lines in by_rank.items():
        for at_once in zip_longest(*lines.values()):
            present = [line for line in at_once if line]
            call = ModelCall(
                [_value(entry) for line in present for entry in line["values"]],
                all(line["is_whole"] for line in present),
                [line["operations"] for line in present],
            )
            run.calls.setdefault(when, []).append(call)


def _value(entry: ValueEntry) -> ModuleValue:
    return ModuleValue(
        ValueKey(entry["module"], entry["turn"], entry["side"], entry["part"], entry["width"]),
        entry["is_outermost"],
        entry["rows"],
        Sketch(entry["sums"], math.sqrt(entry["squares"]), 0.0, entry["is_finite"]),
        _place(entry["at"]),
        entry.get("operation"),
    )


def _place(at: At | None, message: str = "") -> Place | None:
    return Place(at["path"], at["line"], message) if at else None


def _nowhere(line: sketches.ObstacleLine) -> Place:
    return Place("", 0, line["message"])

"""Writes and reads a reference's file: JSON around compressed MessagePack.

The types here are format 1. A field may be added at the end of a type, with a default.
"""

import base64
import json
import math
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import msgspec

from torchguard.model.errors import ToolError
from torchguard.records.json_lines import Damaged, refuse_newer, validate
from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.parity.reference import Reference, ReferenceDetail, in_place_of, reduced
from torchguard.repro.parity.sketched_run import (
    ModelCall,
    ModuleValue,
    Sketch,
    SketchedRun,
    ValueKey,
    WeightSketch,
)

VERSION = 1
_FORMAT = "torchguard parity reference"
_LINE = 96
_BYTES, _TENSORS, _STEPS = 195_000, 200, 4
"""The room for so many tensors and steps. It grows with either."""
_DETAILS = [(4, math.inf), (2, math.inf), (2, 8), (2, 4), (1, 4), (1, 2), (1, 1), (1, 0)]


class _Document(TypedDict):
    version: Annotated[int, msgspec.Meta(ge=1)]
    steps: int
    sketches: list[str]


class _Sketch(msgspec.Struct, array_like=True):
    sums: list[float]
    size: float
    noise: float
    is_finite: bool


class _Stage(msgspec.Struct, array_like=True):
    step: int
    stage: Literal["initial", "unclipped", "gradients", "update", "buffers"]
    tensors: list[int]
    """Places in the run's `tensors`."""
    by_place: list[_Sketch]
    by_value: list[_Sketch | None]


class _Call(msgspec.Struct, array_like=True):
    step: int
    is_trained_on: bool
    count: int
    """Of the calls that were merged into it."""
    is_whole: bool
    keys: list[int]
    """Places in the run's `keys`."""
    rows: list[int]
    sketches: list[_Sketch]


_Key = tuple[str, int, Literal["in", "out"], str, int, bool]
"""Module, turn, side, part, width, and whether the module is outermost."""


class _Run(msgspec.Struct):
    steps: int
    ranks: int
    was_stopped: bool
    tensors: list[tuple[str, tuple[int, ...]]]
    buffers: list[str]
    stages: list[_Stage]
    keys: list[_Key]
    calls: list[_Call]
    losses: dict[int, float]


class _Body(msgspec.Struct):
    steps: int
    lifted: _Run
    own: _Run


def reference_text(reference: Reference) -> str:
    """With as much detail as there is room for."""
    tensors = len(reference.lifted.initial)
    room = _BYTES * max(1, tensors / _TENSORS) * max(1, reference.steps / _STEPS)
    for detail in _DETAILS:
        text = _text(reduced(reference, ReferenceDetail(*detail)))
        if len(text) <= room:
            break
    return text


def load_reference(path: str) -> Reference:
    """Raises ToolError."""
    try:
        data = Path(path).read_bytes()
    except FileNotFoundError:
        raise ToolError(f"there is no reference {path}; --save makes one") from None
    except OSError as error:
        raise ToolError(f"cannot read the reference {path}: {error.strerror}") from None
    if not _is_reference(data):
        raise ToolError(f"{path} is not a reference of torchguard parity; --save makes one")
    try:
        parsed = json.loads(data)
        refuse_newer(parsed, path, "reference", VERSION)
        document = validate(parsed, _Document)
        packed = zlib.decompress(base64.b64decode("".join(document["sketches"]), validate=True))
        body = msgspec.msgpack.decode(packed, type=_Body)
        if body.steps != document["steps"]:
            raise ValueError(f"it was saved with {body.steps} steps")
        return Reference(ComparedRun(""), body.steps, _loaded(body.lifted), _loaded(body.own))
    except (ValueError, IndexError, RecursionError, Damaged, zlib.error, msgspec.DecodeError) as e:
        raise ToolError(
            f"the reference {path} is damaged ({e}). It cannot be edited or merged: restore it,"
            " or make a new one with --save"
        ) from None


def check_replaceable(path: str) -> None:
    """A slip such as `--save train.py` must not cost a file. Raises ToolError."""
    if os.path.isdir(path):
        raise ToolError(f"{path} is a folder; give --save a file")
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path):
            with open(path, "rb") as file:
                if not _is_reference(file.read(4096)):
                    raise ToolError(f"{path} is not a reference, so --save does not replace it")


def _is_reference(data: bytes) -> bool:
    """Even a damaged one, or one in UTF-16."""
    return f'"{_FORMAT}"'.encode() in data.replace(b"\0", b"")


def _text(reference: Reference) -> str:
    body = _Body(reference.steps, _stored(reference.lifted), _stored(reference.own))
    packed = base64.b64encode(zlib.compress(msgspec.msgpack.encode(body), 9)).decode()
    lines = [packed[start : start + _LINE] for start in range(0, len(packed), _LINE)]
    document = {"format": _FORMAT, "version": VERSION, "steps": body.steps, "sketches": lines}
    return json.dumps(document, indent=0) + "\n"


def _stored(run: SketchedRun) -> _Run:
    def stored(sketch: Sketch) -> _Sketch:
        return _Sketch(sketch.sums, sketch.size, sketch.noise, sketch.is_finite)

    tensors: dict[tuple[str, tuple[int, ...]], int] = {}
    stages = [
        _Stage(
            *at,
            [tensors.setdefault((name, w.shape), len(tensors)) for name, w in held.items()],
            [stored(w.by_place) for w in held.values()],
            [stored(w.by_value) if w.by_value else None for w in held.values()],
        )
        for at, held in run.weights.items()
    ]
    keys: dict[_Key, int] = {}
    calls = []
    for when, made in run.calls.items():
        start = 0
        for end, (values, is_whole, *_) in enumerate(made, 1):
            if values or end == len(made):
                places = [keys.setdefault((*v.key, v.is_outermost), len(keys)) for v in values]
                rows, sketches = [v.rows for v in values], [stored(v.sketch) for v in values]
                calls.append(_Call(*when, end - start, is_whole, places, rows, sketches))
                start = end
    about = run.steps, run.ranks, run.was_stopped
    return _Run(*about, list(tensors), sorted(run.buffers), stages, list(keys), calls, run.losses)


def _loaded(stored: _Run) -> SketchedRun:
    def loaded(sketch: _Sketch) -> Sketch:
        return Sketch(sketch.sums, sketch.size, sketch.noise, sketch.is_finite)

    run = SketchedRun(stored.steps, stored.ranks, stored.was_stopped)
    run.buffers, run.losses = set(stored.buffers), stored.losses
    for stage in stored.stages:
        held = run.weights[stage.step, stage.stage] = {}
        for place, ours, by_value in zip(
            stage.tensors, stage.by_place, stage.by_value, strict=True
        ):
            name, shape = stored.tensors[place]
            held[name] = WeightSketch(loaded(ours), loaded(by_value) if by_value else None, shape)
    for call in stored.calls:
        keys = [stored.keys[place] for place in call.keys]
        values = [
            ModuleValue(ValueKey(*key[:5]), key[5], rows, loaded(sketch), None)
            for key, rows, sketch in zip(keys, call.rows, call.sketches, strict=True)
        ]
        calls = in_place_of(ModelCall(values, call.is_whole), call.count)
        run.calls.setdefault((call.step, call.is_trained_on), []).extend(calls)
    return run

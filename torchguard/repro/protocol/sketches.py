"""What a process records for `parity`: a JSON Lines file of sketches, beside its trace.

A sketch is a few sums of a tensor's values with fixed signs. It is linear, so the sketches of
shards and micro-batches add up, and two are about as far apart as their tensors. Only the command
that asked for these files reads them. What users keep is a reference.
"""

from typing import Literal, NotRequired, TypeAlias, TypedDict

from torchguard.repro.protocol.trace import At

SUFFIX = ".sketches"
SUMS = 16
EPSILON = 2.0**-52

TensorStage: TypeAlias = Literal["initial", "unclipped", "gradients", "weights"]


class TensorEntry(TypedDict):
    """A parameter, a buffer or a gradient."""

    shape: list[int]
    by_place: list[float]
    by_value: list[float]
    """Each element's sign and sum go by its initial value, which survives fusing and splitting."""
    is_buffer: bool
    is_shard: bool
    is_finite: bool


class ValueEntry(TypedDict):
    """A tensor that a module was given or returned, summed over its first axis."""

    module: str
    turn: int
    """How often the module had been called before, within the outermost call."""
    side: Literal["in", "out"]
    part: str
    is_outermost: bool
    rows: int
    width: int
    """The elements of a row. 0 for a scalar."""
    sums: list[float]
    squares: float
    is_finite: bool
    at: At | None
    operation: NotRequired[int]


class OperationEntry(TypedDict):
    name: str
    at: At | None
    inputs: list[int]
    """Places in the same list."""
    moments: list[float]
    """The sums of its first output's magnitudes, and of their squares."""
    draws: bool


class _Line(TypedDict):
    step: int
    rank: int


class TensorsLine(_Line):
    event: Literal["tensors"]
    stage: TensorStage
    tensors: dict[str, TensorEntry]
    """For `weights`, those that have changed in the step."""
    at: At | None


class CallLine(_Line):
    """An outermost call of a model."""

    event: Literal["call"]
    has_gradients: bool
    mark: int | None
    """A `ReachedLine` has it if a backward pass comes to the outputs. None if none could."""
    is_whole: bool
    """Whether the inner modules were recorded too."""
    values: list[ValueEntry]
    operations: list[OperationEntry]


class ReachedLine(_Line):
    """A backward pass has come to the outputs of these calls, so they were trained on."""

    event: Literal["reached"]
    marks: list[int]


class LossLine(_Line):
    event: Literal["loss"]
    value: float
    at: At | None


class ObstacleLine(_Line):
    """Something was not computed in float64, or has raised."""

    event: Literal["obstacle"]
    message: str
    at: At | None


SketchLine: TypeAlias = TensorsLine | CallLine | ReachedLine | LossLine | ObstacleLine

"""The result of `parity`, as data for every output format."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from torchguard.model.findings import Place
from torchguard.repro.compare.result import ComparedRun

Stage: TypeAlias = Literal[
    "weights", "data", "forward", "loss", "gradients", "update", "buffers", "evaluation"
]

LIMIT = 1e4
"""Times the noise floor. Harmless changes reach some tens, and the slightest bugs far more."""
CEILING = 1e-7
"""No larger distance is taken for float64's rounding, however high the floor."""


class Distance(NamedTuple):
    """Between the two programs, relative to the tensor's size."""

    step: int
    stage: Stage
    name: str
    """Of a module, or of a parameter or buffer."""
    distance: float
    floor: float
    """How far the old program moved when it was shaken."""

    @property
    def is_changed(self) -> bool:
        return self.distance > LIMIT * self.floor

    @property
    def module(self) -> str:
        is_tensor = self.stage in ("weights", "gradients", "update", "buffers")
        return self.name.rpartition(".")[0] if is_tensor else self.name


@dataclass(frozen=True)
class ParityChange:
    """The first difference between the programs."""

    step: int
    stage: Stage
    module: str | None
    """Empty for the model as a whole."""
    size: float
    message: str
    fix: str = ""
    place: Place | None = None
    """In the new program."""
    old_place: Place | None = None


@dataclass(frozen=True)
class ParityResult:
    verdict: Literal["equivalent", "changed", "unknown", "saved"]
    old: ComparedRun
    new: ComparedRun
    steps: int = 0
    """Updates of the weights, or else calls of the model."""
    trains: bool = True
    first: ParityChange | None = None
    largest: float | None = None
    """The largest distance in float64 among what decides."""
    own_distance: float | None = None
    """At the programs' own precision. Infinite if a result is not finite there."""
    reason: str = ""
    place: Place | None = None
    """The line that `reason` is about."""
    advice: str = ""
    notes: tuple[str, ...] = ()
    distances: tuple[Distance, ...] = ()
    reference: str = ""
    """The file that was saved, or that stands for the old program."""

    @property
    def has_evaluation(self) -> bool:
        """Whether one was compared."""
        return any(each.stage == "evaluation" for each in self.distances)

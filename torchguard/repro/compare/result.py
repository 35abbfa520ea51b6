"""The result of comparing two runs, as data for every output format."""

from dataclasses import dataclass
from typing import Literal

from torchguard.model.findings import Finding, Place
from torchguard.repro.compare.traces import TracedStep
from torchguard.repro.protocol.origins import Kind
from torchguard.repro.protocol.trace import Quantity, Unit


@dataclass(frozen=True)
class Cause:
    """Where a difference comes from, as far as the close watch could follow it."""

    kind: Kind
    place: Place
    message: str
    fix: str
    is_certain: bool
    """If not, `place` is only the earliest line at which the runs are known to differ."""
    source: str = ""
    """The text of that line."""
    related: tuple[Place, ...] = ()
    origin: str = ""
    """Its key in the table of origins."""


@dataclass(frozen=True)
class Experiment:
    """Two further runs, with something that may cure the difference."""

    what: str
    prefix: str
    """What to put before the command to get the same."""
    verdict: str


@dataclass(frozen=True)
class Difference:
    """A setting, or a part of the environment, in the two runs."""

    what: str
    a: object
    b: object
    places: tuple[Place, ...] = ()
    """The lines that set it, where they are known."""


@dataclass(frozen=True)
class ComparedRun:
    """One of the two runs."""

    folder: str
    command: tuple[str, ...] = ()
    status: int | None = None
    """None where it was stopped on purpose, or is not known."""
    output: str = ""
    """The end of what the program wrote."""


@dataclass(frozen=True)
class DifferingProcesses:
    """Two processes, each as (host, pid), that differ at the first step at which any do."""

    a: tuple[str, int]
    b: tuple[str, int]
    step_a: int
    step_b: int


@dataclass(frozen=True)
class FirstDifference:
    """The first step at which two processes differ."""

    step_a: int
    step_b: int
    """Not `step_a` where one run resumed."""
    unit: Unit
    rank: int | None
    quantity: Quantity
    size: float | None
    """The largest relative distance in that step. Infinite where one side alone is not finite."""
    place: Place | None
    """The line of the step."""
    kind: Kind
    """What the coarse evidence points to."""
    clues: tuple[str, ...] = ()
    """That evidence, in sentences."""

    @property
    def step(self) -> int:
        """As the run that did not resume counts."""
        return max(self.step_a, self.step_b)


@dataclass(frozen=True)
class ProcessSteps:
    """A pair of processes, with the first steps and those around the first difference."""

    name: str
    rows: tuple[tuple[TracedStep, TracedStep], ...]
    first_difference: FirstDifference | None


@dataclass(frozen=True)
class Comparison:
    verdict: Literal["same", "different", "unknown"]
    a: ComparedRun
    b: ComparedRun
    steps: int = 0
    """How many both runs have."""
    unit: Unit = "optimizer"
    ranks: int = 0
    reason: str = ""
    """Why the verdict is unknown."""
    advice: str = ""
    notes: tuple[str, ...] = ()
    first: FirstDifference | None = None
    cause: Cause | None = None
    differences: tuple[Difference, ...] = ()
    tracks: tuple[ProcessSteps, ...] = ()
    resumed: Literal["a", "b"] | None = None
    """The run that began from the other's checkpoint, whether or not it could be joined."""
    was_watched: bool = False
    """The close watch has been tried, so there is no use in advising it."""
    experiments: tuple[Experiment, ...] = ()
    findings: tuple[Finding, ...] = ()
    """The guard's own, from runs that differ."""


def unknown(reason: str, a: ComparedRun, b: ComparedRun, advice: str = "") -> Comparison:
    return Comparison("unknown", a, b, reason=reason, advice=advice)

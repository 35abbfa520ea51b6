"""The result of comparing two runs, as data for every output format."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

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
    log: str = ""
    """The file that holds all of it."""


@dataclass(frozen=True)
class DifferingProcesses:
    """Two processes, each as (host, pid), that differ at the first step at which any do."""

    a: tuple[str, int]
    b: tuple[str, int]
    step_a: int
    step_b: int


class DifferingResult(NamedTuple):
    """One kind of result that differs in a step."""

    quantity: Quantity
    size: float | None
    """The relative distance, if it was measured. Infinite where one side alone is not finite."""
    has_one_form: bool
    names: tuple[str, ...] = ()
    """The modules, parameters or buffers that differ, where the traces name them."""
    among: int = 0
    """How many they name."""


class CurvePoint(NamedTuple):
    """One step, for a plot. A loss may be NaN."""

    step: int
    loss_a: float | None
    loss_b: float | None
    distance: float | None
    """Between the parameters, or the outputs of a pass: 0 if equal, None if not measured."""


@dataclass(frozen=True)
class FirstDifference:
    """The first step at which two processes differ."""

    step_a: int
    step_b: int
    """Not `step_a` where one run resumed."""
    unit: Unit
    rank: int | None
    results: tuple[DifferingResult, ...]
    """In the order in which a step computes them."""
    place: Place | None
    """The line of the step."""
    kind: Kind
    """What the coarse evidence points to."""
    clues: tuple[str, ...] = ()
    """That evidence, in sentences."""
    losses: tuple[float | None, float | None] = (None, None)
    is_after_last: bool = False
    """It lies in what followed the last step, and has the number of the next."""

    @property
    def quantity(self) -> Quantity:
        return self.results[0].quantity

    @property
    def size(self) -> float | None:
        return self.results[0].size

    @property
    def modules(self) -> tuple[str, ...]:
        """Those whose outputs, parameters or buffers differ."""
        found = (
            name if result.quantity in ("outputs", "evaluation") else name.rpartition(".")[0]
            for result in self.results
            for name in result.names
        )
        return tuple(filter(None, dict.fromkeys(found)))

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
    curve: tuple[CurvePoint, ...] = ()
    """About a thousand steps at most, evenly spread, with the last and the first that differs."""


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
    ending: Literal["limit", "end"] | None = None
    """Whether the comparison stopped at the limit, or both runs went to their end."""
    not_compared: tuple[str, ...] = ()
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

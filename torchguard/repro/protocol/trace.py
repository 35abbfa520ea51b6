"""The trace format, and what a traced command is asked to do. docs/formats.md describes it.

A trace is a JSON Lines file a process, in the run's folder. It holds fingerprints, never data.
The reader checks each line against its type here. A new key or quantity is one NotRequired line.
"""

from dataclasses import asdict, dataclass
from typing import Annotated, Literal, NotRequired, TypeAlias, TypedDict, get_args, get_type_hints

from torchguard.guard import TRACE_VARIABLE
from torchguard.model.fingerprint import Fingerprint
from torchguard.model.record import Extensible, State
from torchguard.process.unpatched import json, os

VERSION = 2
"""In format 1 digests are computed otherwise, and each optimizer's step is a step."""
SUFFIX = ".trace"

Unit: TypeAlias = Literal["optimizer", "call", "transform"]
"""What a step is: an update, a pass through the model, or one through modules without weights.

Each counts only in a process that has none of those before it.
"""
UNITS: tuple[Unit, ...] = get_args(Unit)
UnseenResult: TypeAlias = Literal["outputs", "samples", "tensors", "threads"]
Precision: TypeAlias = Literal["own", "lifted", "shaken"]
"""The program's own; float64; or float64 with weights and gradients moved by one ulp."""
Quantity: TypeAlias = str
"""One of `QUANTITIES`."""
Decisive: TypeAlias = Annotated[Fingerprint, "decides the verdict"]


@dataclass(frozen=True)
class Plan:
    """Reaches every process of the command through the environment."""

    steps: int | None = None
    """Where a process stops, and waits to be ended. Passes go on a while, in case it trains."""
    detail: int | None = None
    """The step under the close watch."""
    vary: tuple[str, ...] = ()
    unit: Unit | None = None
    """What an earlier run has shown the steps to be. Another unit never stops a process."""
    precision: Precision | None = None
    """Asks for `parity`'s sketches in place of fingerprints."""

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_environment() -> "Plan | None":
        if TRACE_VARIABLE not in os.environ:
            return None
        fields = json.loads(os.environ[TRACE_VARIABLE])
        return Plan(**fields | {"vary": tuple(fields["vary"])})


class At(TypedDict):
    """The innermost line of the user's own code."""

    path: str
    line: int


class Header(TypedDict):
    """The first line. A process that never makes an optimizer or calls a module leaves no file."""

    event: Literal["trace"]
    version: int
    time: float
    host: str
    pid: int
    argv: list[str]
    cwd: str
    rank: int | None
    world: int | None
    """How many ranks the job has."""
    steps: int | None
    detail: int | None
    vary: list[str]


class Settings(TypedDict):
    """Stands before the first step, and before any later one at which it has changed."""

    event: Literal["settings"]
    state: State


class StepResults(TypedDict):
    """The `Decisive` keys stand in the order in which a step computes them."""

    unit: Extensible[Unit]
    number: int
    """From 1, for each unit."""
    time: float
    optimizer: NotRequired[int]
    """The first to step in it. From 0, in the order of their first steps."""
    at: NotRequired[At]
    """A compiled step is noticed only later. It lacks this, `optimizer` and `gradients`."""
    initial: NotRequired[Decisive]
    """The optimizer's parameters before its first step."""
    resumed: NotRequired[bool]
    """Beside `initial`: the optimizer already had state."""
    loaded: NotRequired[bool]
    """Beside `initial`: some `load_state_dict` had been called."""
    evaluation: NotRequired[Decisive]
    """What models returned since the last optimizer step, without gradients or in `eval()`."""
    returned_at: NotRequired[At]
    outputs: NotRequired[Decisive]
    """What they returned otherwise. In a pass, all that they returned."""
    samples: NotRequired[Decisive]
    loss: NotRequired[Decisive]
    """What the backward passes since the last step began from."""
    metrics: NotRequired[Decisive]
    gradients: NotRequired[Decisive]
    parameters: NotRequired[Decisive]
    """After the step."""
    buffers: NotRequired[Decisive]
    """Those that have changed in it."""
    weights: NotRequired[Decisive]
    """The parameters that have changed in it, though no optimizer has them."""
    saved: NotRequired[Decisive]
    saved_at: NotRequired[At]
    batch: NotRequired[Fingerprint]
    """The arguments of the calls that gave `outputs`."""
    held: NotRequired[Fingerprint]
    """The parameters and buffers of the models that are first called in it."""
    generators: NotRequired[dict[str, str]]
    """A digest of the state of each global generator after the step."""
    draws: NotRequired[int]
    """Stands for the states of generators that were drawn from once outputs had left torch."""
    left_at: NotRequired[At]


class Step(StepResults):
    """Written at its first update, since the process may never get to its end."""

    event: Literal["step"]


class RestOfStep(StepResults):
    """The keys that were added to the step before it, or have changed, by its end."""

    event: Literal["rest"]


class AfterLastStep(StepResults):
    """What followed the last step, with the number of the next."""

    event: Literal["last"]


class NoStep(TypedDict):
    """An optimizer exists, and the weights have not been updated for so many backward passes."""

    event: Literal["no-step"]
    passes: int


class BeyondLimit(TypedDict):
    """The passes have gone on to this number, in case training follows."""

    event: Literal["beyond"]
    passes: int


class UnseenResults(TypedDict):
    """The first time that a kind of result could not be read."""

    event: Literal["unseen"]
    what: Extensible[UnseenResult]


class TracerFault(TypedDict):
    """torchguard has failed. The steps after this line prove nothing."""

    event: Literal["fault"]
    message: str


class TraceEnd(TypedDict):
    """The last line. A process that was killed has none."""

    event: Literal["end"]
    reason: Extensible[Literal["limit", "exit", "crash"]]
    """ "limit": it has done the plan's steps, and waits."""
    message: NotRequired[str]


TraceEvent: TypeAlias = (
    Header
    | Settings
    | Step
    | RestOfStep
    | AfterLastStep
    | NoStep
    | BeyondLimit
    | UnseenResults
    | TracerFault
    | TraceEnd
)

FINGERPRINTED = tuple(key for key, kind in get_type_hints(Step).items() if kind is Fingerprint)
QUANTITIES: tuple[Quantity, ...] = tuple(
    key
    for key, kind in get_type_hints(Step, include_extras=True).items()
    if Decisive in get_args(kind)
)
"""What decides the verdict. The other fingerprints only explain a difference."""

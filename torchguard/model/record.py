"""The record format: a folder a run, a JSON Lines file a process, an event a line.

Paths are absolute and times are seconds since the epoch. Readers ignore events and keys that they
do not know, so only a change of meaning needs a new VERSION. They check each line against its type
here, so a key that is added after a release must be NotRequired.
"""

from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypeAlias, TypedDict, TypeVar

from torchguard.model.pytorch.switch import Value
from torchguard.process.unpatched import os

VERSION = 1
SUFFIX = ".jsonl"
FOLDER_VARIABLE = "TORCHGUARD_DIR"
RUN_VARIABLE = "TORCHGUARD_RUN"

if TYPE_CHECKING:
    _Words = TypeVar("_Words")
    Extensible: TypeAlias = Annotated[_Words, "or a word of a later release"]
else:

    class Extensible:
        """`Extensible[Literal[...]]`: writers keep to those words, and readers take any."""

        def __class_getitem__(cls, words):
            return str


Right: TypeAlias = Literal[
    "api",  # torchguard's own functions
    "config",  # the `flags` table
    "environment",  # a variable that torch reads when it is imported
    "owner",  # the entry point, or a listed owner
    "scope",  # code whose source shows that it will put the change back
    "undo",  # the write that puts an earlier one back
    "allowed",  # `allow`, an inline ignore, or a rule that is turned off
    "installed",  # installed code, warned about
    "violation",  # the user's code, in warn mode
    "unknown",  # no author could be found
]
"""On what ground a change went through."""

GROUNDS: dict[str, str] = {
    "api": "through torchguard",
    "config": "by the configuration",
    "environment": "by the environment",
    "owner": "directly",
    "scope": "by code that puts it back",
    "undo": "put back",
    "allowed": "as an allowed exception",
    "installed": "by installed code",
    "violation": "by a line that has a finding",
    "unknown": "of unknown origin",
}
"""Each `Right` in words."""


def records_folder() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get(FOLDER_VARIABLE) or ".torchguard"))


def comparisons_folder() -> str:
    """Its runs lie two levels down, where `report` does not look for the latest run."""
    return os.path.join(os.path.realpath(records_folder()), "repro")


def journal_path() -> str:
    """It exists while a comparison has changes to undo."""
    return os.path.join(comparisons_folder(), "journal")


if TYPE_CHECKING:
    StoredValue: TypeAlias = Value | list[bool]
else:
    StoredValue = Value  # A pair is written as a list, and read as a tuple.


class Frame(TypedDict):
    path: str
    line: int
    message: str


class Start(TypedDict):
    """The first line of every file."""

    event: Literal["start"]
    version: int
    time: float
    run: str
    host: str
    pid: int
    parent: int
    argv: list[str]
    cwd: str
    mode: str
    python: str
    torchguard: str
    rank: int | None


class Guarding(TypedDict):
    """The hooks are in place. A process that never imports torch has no such line."""

    event: Literal["guarding"]
    time: float
    torch: str
    switches: list[str]
    unguarded: list[str]
    """What this torch did not let the guard hook."""


class Found(TypedDict):
    """The first occurrence of a finding in this process."""

    event: Literal["finding"]
    id: int
    time: float
    rule: str
    message: str
    fix: str
    path: str
    line: int
    source: str
    related: list[Frame]
    stack: list[Frame]
    blocked: bool
    droppable: bool
    """Installed code made the change: the finding lapses if every occurrence is undone."""
    worker: NotRequired[int]
    test: NotRequired[str]


class Changed(TypedDict):
    """The first time that this line gave this switch this value."""

    event: Literal["change"]
    id: int
    time: float
    switch: str
    old: Value
    new: Value
    right: Extensible[Right]
    path: str
    line: int


class Seeded(TypedDict):
    """A seeding of the global generators; a line that seeds again and again is only counted."""

    event: Literal["seed"]
    id: int
    time: float
    seed: int | None
    devices: str
    """``all``, ``cuda`` for every GPU, or ``cuda:current``."""
    right: Extensible[Right]
    path: str
    line: int


class Allowed(TypedDict):
    """A finding that `allow` waived."""

    event: Literal["allowed"]
    id: int
    time: float
    rule: str
    path: str
    line: int


class Located(TypedDict):
    """What the reader needs to make a finding of an event, once it has compared processes."""

    id: int
    time: float
    path: str
    line: int
    source: str
    stack: list[Frame]
    rank: int | None
    job: str
    """Only ranks of the same job are compared."""


class Epoch(Located):
    """One of a loader's first passes. A tally with `undone` says that it was only a peek."""

    event: Literal["epoch"]
    epoch: str
    series: str
    """Shared by the epochs of one training, which should all differ."""
    seed: int | None
    """What torch seeded the workers from; None without workers."""
    seeds_workers: bool
    """The loader has a `worker_init_fn`."""
    trains: bool
    """False where it looks like a validation loader, which may be meant to repeat."""


class Drawn(TypedDict):
    """A generator was drawn from in an epoch. A tally with `undone` takes that back."""

    event: Literal["stream"]
    id: int
    time: float
    epoch: str
    worker: int | None
    generator: str
    held: bool
    """It is kept by the dataset, and is not one of the global ones."""
    state: str
    """A digest of the state that it started from."""
    items: str
    """A digest of the first batch's indices; empty where there are none."""


class Split(Located):
    """A `random_split`, or a pass of a shuffling `DistributedSampler`, on one of several ranks."""

    event: Literal["split"]
    data: str
    """A digest of the dataset and of the parts' sizes."""
    parts: str
    """A digest of which item went to which part."""
    sampler: NotRequired[bool]
    """It is a sampler's, and `parts` is a digest of its seed."""


class Tally(TypedDict):
    """The totals so far of the event with this id. The last tally holds; none means once."""

    event: Literal["tally"]
    id: int
    count: int
    undone: int


class Notice(TypedDict):
    """Something that the guard could not do, as it was told to the user."""

    event: Literal["notice"]
    time: float
    message: str
    fault: NotRequired[bool]
    """The guard itself failed, so a finding may have been lost."""


class Crash(TypedDict):
    """An exception that nothing caught has ended the process."""

    event: Literal["crash"]
    time: float
    error: str
    """The name of its class."""


class Mended(TypedDict):
    """The notebook cell behind the finding with this id was changed and run again."""

    event: Literal["mended"]
    id: int
    time: float


class SwitchState(TypedDict):
    value: StoredValue
    default: Value
    right: Extensible[Right]
    path: str
    line: int
    variable: NotRequired[str]
    """Its name, if the environment gave the value."""


class SeedState(TypedDict):
    devices: str
    seed: int | None
    right: Extensible[Right]
    path: str
    line: int


class State(TypedDict):
    """What `torchguard.state` returns."""

    versions: dict[str, str]
    devices: list[str]
    threads: NotRequired[dict[str, int]]
    """``intra_op`` and ``inter_op``. Older records lack this key and the next."""
    environment: NotRequired[dict[str, str]]
    """Only the variables that change results, as they were when they were read."""
    kernels: NotRequired[dict[str, str]]
    """Unusual settings that are no switches, such as inductor's. Older records lack the key."""
    initial_seed: int
    seeds: list[SeedState]
    switches: dict[str, SwitchState]


class FinalState(State):
    """Written as a process ends, unless it is a loader worker."""

    event: Literal["state"]
    time: float


class End(TypedDict):
    """The process ended in good order, so its counts are exact and not lower bounds."""

    event: Literal["end"]
    time: float


Counted: TypeAlias = Found | Changed | Seeded | Allowed | Epoch | Drawn | Split
Event: TypeAlias = Start | Guarding | Counted | Tally | Notice | Crash | Mended | FinalState | End

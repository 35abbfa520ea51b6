"""The format of the close watch: a graph of which line or operation computed what from what.

It is a JSON Lines file a process, beside the trace. Values stand in it only as digests.
"""

from enum import StrEnum
from typing import Literal, NamedTuple, NotRequired, TypeAlias, TypedDict

from torchguard.model.record import Extensible

VERSION = 1
SUFFIX = ".watch"


class WatchHeader(TypedDict):
    event: Literal["watch"]
    version: int
    host: str
    pid: int
    parent: int
    starter: NotRequired[int]
    """The parent, unless that is a fork server: then the process that it serves."""
    inherits: int
    """In a forked process, lower numbers than this stand for rows of the parent's file."""


class Tag(StrEnum):
    """The first letter of a digest. A value that could not be read has no digest."""

    EXACT = "v"
    COMMON = "c"
    """A small number or the like, which two unrelated lines may well both compute."""
    PARTIAL = "~"
    """If two are equal, the values may still differ."""
    RECORD = "r"
    """It is or holds a container of unlike things, of which a reader may use only some."""
    TEXT = "t"
    PATH = "p"
    """Often differs without consequence."""
    GENERATOR = "g"
    SET = "s"
    """Its members, a colon, and their order."""


class WatchedSite(NamedTuple):
    """A row that begins with "site"."""

    number: int
    path: str
    """Of the user's innermost line. Empty if there is none."""
    line: int
    function: str
    text: str
    library: list[tuple[str, int, str]]
    """The frames of torch and installed code below that line: the most telling comes first."""


class RunningModule(NamedTuple):
    """The innermost `nn.Module` at a site. A row of "module", the site's number, and this."""

    name: str
    """As the trace names it. Empty for a whole model."""
    kind: str
    is_training: bool
    has_gradients: bool


class WatchedField(NamedTuple):
    """An item of a record, or an argument. A row of "fields", a site's number, and a list of these.

    Where the value of the nth is known, the line writes it as FIELD and n.
    """

    reads: list[str]
    signs: list[str]
    has_call: bool


Writer: TypeAlias = tuple[int, str] | int | None
"""An operation and which of its outputs, or a line."""
Read: TypeAlias = tuple[str | None, Writer, Writer]
"""A digest, who wrote the memory or the generator, and which line last chose or changed it."""
Sign: TypeAlias = str
"""A key of the table of origins, or: backward, branch, indirect, sorts, step, weights."""
EntryKind: TypeAlias = Literal[
    "line", "operation", "empty", "lift", "draw", "seed", "start", "entropy", "listing", "result"
]


class WatchedEvent(NamedTuple):
    """A row that begins with "event"."""

    number: int
    kind: Extensible[EntryKind]
    name: str
    site: int | None
    parent: int | None
    """The line that was running."""
    under: int | None
    """The `if`, `for` or `while` that governs a line."""
    reads: dict[str, Read]
    writes: dict[str, str | None]
    signs: dict[Extensible[Sign], int]
    """What else is known of it, each with a line number; for "step", that of a result."""


class WatchedWrites(NamedTuple):
    """A row that begins with "wrote": more `writes` of a line, known once it has run."""

    number: int
    writes: dict[str, str | None]


DISPLACED = "displaced"
"""A row of this word alone: another trace function took over, so lines are missing before it."""
SLEPT = "slept"
"""A row of this word alone: steps went by unwatched before it."""
FIELD = "<field>"
PROCESS = "process"
"""The name of the line that holds all others."""
STATE, SEED, ARGUMENTS, REST, LOOP, RETURNED = (
    f"<{name}>" for name in ("state", "seed", "arguments", "rest", "loop", "returned")
)
"""What is read and written beside variables and tensors. REST: what a partial write left."""

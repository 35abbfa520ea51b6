"""What each process did to the switches and seeds, and the state that it ended in."""

from dataclasses import dataclass
from typing import Any

from torchguard.model.findings import Place, display_path
from torchguard.model.pytorch.switch import Value


@dataclass(frozen=True, slots=True)
class TimedChange:
    """The first time that one line gave a switch one value, or set one seed."""

    time: float
    subject: str
    """A switch's keyword; for a seed, its devices, as in ``all``."""
    old: Value
    new: Value
    """For a seed, the seed; None where a line set too many to tell apart."""
    right: str
    """A key of `record.GROUNDS`, or a word of a later release."""
    place: Place
    """Its path is empty where the origin is unknown."""
    count: int = 1
    is_seed: bool = False


@dataclass(frozen=True, slots=True)
class Timeline:
    host: str
    pid: int
    rank: int | None
    start: float
    end: float
    """Of its last event, if it recorded no end."""
    ended: bool
    changes: tuple[TimedChange, ...]
    """Oldest first."""


@dataclass(frozen=True)
class HeldValue:
    """A switch or a seed as it stood, and who had set it."""

    subject: str
    """As in `TimedChange`."""
    value: Value
    default: Value
    right: str
    place: Place
    variable: str = ""
    """Of the environment, if one gave the value."""

    def to_json(self) -> dict[str, Any]:
        named = {"variable": self.variable} if self.variable else {}
        return {"value": self.value, "default": self.default, **self.origin_to_json(), **named}

    def origin_to_json(self) -> dict[str, Any]:
        return {"right": self.right, "path": display_path(self.place.path), "line": self.place.line}


@dataclass(frozen=True)
class EndState:
    """What one or more processes had in common when they ended."""

    versions: tuple[tuple[str, str], ...]
    devices: tuple[str, ...]
    seeds: tuple[HeldValue, ...]
    switches: tuple[HeldValue, ...]
    """Those that differed from torch's default, or were chosen on purpose."""
    scoped: tuple[HeldValue, ...]
    """Values that held only inside a scope."""
    is_exact: bool
    """False if the processes were killed, so that it is pieced together from their changes."""
    initial_seed: int | None = None
    threads: tuple[tuple[str, int], ...] = ()
    """Empty if the record does not tell them. It then tells nothing of `environment` either."""
    environment: tuple[tuple[str, str], ...] = ()
    kernels: tuple[tuple[str, str], ...] = ()
    seeds_differ: bool = False
    """Between these processes; `seeds` are then those of the lowest rank."""
    processes: int = 1
    ranks: tuple[int, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """What `torchguard.state` returned in those processes, and some more keys."""
        surroundings = {"threads": dict(self.threads), "environment": dict(self.environment)}
        surroundings["kernels"] = dict(self.kernels)
        return {
            "versions": dict(self.versions),
            "devices": list(self.devices),
            **(surroundings if self.threads else {}),
            "initial_seed": self.initial_seed,
            "seeds": [
                {"devices": s.subject, "seed": s.value, **s.origin_to_json()} for s in self.seeds
            ],
            "switches": {s.subject: s.to_json() for s in self.switches},
            "scoped": [{"switch": s.subject, **s.to_json()} for s in self.scoped],
            "exact": self.is_exact,
            "seeds_differ": self.seeds_differ,
            "processes": self.processes,
            "ranks": list(self.ranks),
        }

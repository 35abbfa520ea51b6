"""`Switch`: one process-wide torch setting, such as ``cudnn.benchmark``, and its valid values."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from torchguard.model.errors import nearest
from torchguard.process.caching import computed_once

Value: TypeAlias = bool | int | str | tuple[bool, bool] | None
"""A switch's value as plain data: a dtype is ``"float64"``, a device ``"cuda:0"``.

None stands for a value that cannot be read.
"""

Kind: TypeAlias = Literal["choice", "count", "dtype", "device"]


@dataclass(frozen=True, eq=False)
class Switch:
    """One process-wide setting of torch."""

    name: str
    """The keyword of `flags`, `set_flags` and the configuration."""
    effect: str
    """What depends on it, to complete "changes ..."."""
    default: Value
    """torch's own value; None where it depends on the build."""
    choices: tuple[Value, ...] = (False, True)
    kind: Kind = "choice"
    attribute: str | None = None
    """The dotted attribute that users assign, if there is one."""
    setters: tuple[str, ...] = ()
    """The dotted functions that users call, the usual one first."""
    getter: str | None = None
    """The dotted function that reads it, for a switch without an attribute."""
    native: str | None = None
    """The function of ``torch._C`` in which every write ends."""
    cell: tuple[str, str] | None = None
    """For an ``fp32_precision`` switch, its back end and operation."""
    reaches: tuple[str, ...] = ()
    """Other switches whose value a write to this one can change."""
    freezable: bool = False

    @computed_once
    def spelling(self) -> str:
        """How users know it: the attribute, or else the usual setter."""
        return self.attribute or self.setters[0]

    def accepts(self, value: object) -> bool:
        if self.kind == "count":
            return type(value) is int and value >= 0
        if self.kind == "device":
            return isinstance(value, str) and bool(value)
        return any(type(value) is type(choice) and value == choice for choice in self.choices)

    def is_unusual(self, value: Value) -> bool:
        """Whether `value` is known to differ from torch's default."""
        return None not in (value, self.default) and value != self.default

    def refusal(self, value: object) -> str:
        """Why `value` is not accepted."""
        wanted = {"count": "a whole number from 0", "device": "a device or its name"}.get(
            self.kind, "one of " + ", ".join(map(self.as_code, self.choices))
        )
        match = nearest(str(value), (c for c in self.choices if isinstance(c, str)))
        hint = f"; did you mean {self.as_code(match)}?" if match else ""
        return f"{self.name} must be {wanted}, not {value!r}{hint}"

    def as_code(self, value: Value) -> str:
        """`value` as it is written in a call of `flags`."""
        if not isinstance(value, str):
            return repr(value)
        return f"torch.{value}" if self.kind == "dtype" else f'"{value}"'

    def overlaps(self, other: "Switch") -> bool:
        """Whether the two are views of the same state, as ``allow_tf32`` and its successor are."""
        return self is other or other.name in self.reaches or self.name in other.reaches

"""`flags` and `set_flags`."""

from collections.abc import Mapping
from typing import Unpack

import torch

from torchguard.model.errors import ConfigError
from torchguard.model.pytorch.catalogue import overlapping
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.pytorch.values import checked_values
from torchguard.model.record import Right
from torchguard.model.undo import Scope, Undo
from torchguard.torch_state import access, snapshots
from torchguard.torch_state.choices import CHOICES
from torchguard.torch_state.keywords import Flags
from torchguard.torch_state.private.dynamo import untraced
from torchguard.torch_state.provenance import PROVENANCE, calling_line


@untraced
def flags(**switches: Unpack[Flags]) -> Scope:
    """Change the given switches, and no others, inside a ``with`` block or a decorated function.

    It restores them on any exit, and works while torch's flags are frozen. If one value is bad
    it raises ValueError and changes nothing.
    """
    values = checked_values(switches)
    covered = {view for switch in values for view in overlapping(switch)}

    def apply() -> Undo:
        restore = _write_all(values, "scope")
        CHOICES.scoped.update(covered)

        def undo() -> None:
            CHOICES.scoped.subtract(covered)
            inside = _read_all(values)
            restore()
            _announce(inside, "undo")

        return undo

    return Scope("flags", apply)


@untraced
def set_flags(**switches: Unpack[Flags]) -> None:
    """Change the given switches for good, and pin them against installed code.

    If one value is bad it raises ValueError and changes nothing.
    """
    pin(checked_values(switches), "api")


def pin(values: Mapping[Switch, Value], right: Right) -> None:
    _write_all(values, right)
    for switch, value in values.items():
        CHOICES.pinned.pop(switch, None)
        CHOICES.pinned[switch] = value


def _write_all(values: Mapping[Switch, Value], right: Right) -> Undo:
    for switch in values:
        if not access.exists(switch):
            raise ConfigError(f"torch {torch.__version__} has no {switch.spelling}")
    live = [switch for switch in values if not access.is_inert(switch)]
    if CHOICES.listener:
        CHOICES.listener.about_to_set()
    before = _read_all(values)
    restore = snapshots.capture(live)
    try:
        for switch in live:
            _write(switch, values[switch])
    except BaseException:
        restore()
        raise
    _announce(before, right)
    return restore


def _write(switch: Switch, value: Value) -> None:
    try:
        access.write(switch, value)
    except (RuntimeError, TypeError) as error:
        raise ConfigError(f"torch refuses {switch.name}={value!r}: {error}") from error


def _read_all(switches: Mapping[Switch, Value]) -> dict[Switch, Value]:
    return {switch: access.read(switch) for switch in switches}


def _announce(before: Mapping[Switch, Value], right: Right) -> None:
    place = calling_line()
    for switch, old in before.items():
        PROVENANCE.switch_set(switch, right, place)
        if CHOICES.listener:
            CHOICES.listener.switch_set(switch, old, access.read(switch), right)

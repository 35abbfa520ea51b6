"""`torchguard.flags` and `set_flags`: change torch's settings for a block, or for good."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Unpack

import torch

from torchguard.model.errors import ConfigError
from torchguard.model.pytorch.catalogue import SWITCHES, overlapping
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.pytorch.values import checked_values
from torchguard.model.record import Right
from torchguard.process import handover
from torchguard.process.undo import Scope, Undo
from torchguard.torch_state import access, snapshots
from torchguard.torch_state.choices import CHOICES
from torchguard.torch_state.keywords import Flags
from torchguard.torch_state.open_scopes import Layer, Layers, beneath, exclusively
from torchguard.torch_state.private.dynamo import untraced
from torchguard.torch_state.provenance import PROVENANCE, calling_line

_layers: defaultdict[str, Layers] = defaultdict(Layers)
_this_thread = threading.local()
_values: dict[Layer, Mapping[Switch, Value]] = {}
"""What each open layer wrote, oldest first."""
_parents_scopes: list[Scope] = []


@untraced
def flags(**switches: Unpack[Flags]) -> Scope:
    """Change the given switches, and no others, inside a ``with`` block or a decorated function.

    It restores them on any exit, and works while torch's flags are frozen. If one value is bad
    it raises ValueError and changes nothing.
    """
    values = checked_values(switches)
    covered = {view for switch in values for view in overlapping(switch)}

    def apply() -> Undo:
        before = _prepare(values)
        with exclusively(), ExitStack() as opened:
            for group, part in _by_group(values).items():
                layer = group.push(partial(_write_all, part), frozenset(part))
                _values[layer] = part
                opened.callback(_end, group, layer)
            CHOICES.scoped.update(covered)
            opened.callback(CHOICES.scoped.subtract, covered)
            restore = opened.pop_all().close

        def undo() -> None:
            with exclusively():
                inside = _read_all(values)
                restore()
            _announce(inside, "undo")

        try:
            _announce(before, "scope")
        except BaseException:  # A signal handler's: the block will not be entered, nor left.
            undo()
            raise
        return undo

    return Scope("flags", apply)


@untraced
def set_flags(**switches: Unpack[Flags]) -> None:
    """Change the given switches for good, and pin them against installed code.

    If one value is bad it raises ValueError and changes nothing.
    """
    pin(checked_values(switches), "api")


def pin(values: Mapping[Switch, Value], right: Right) -> None:
    before = _prepare(values)
    with exclusively():
        # Another thread's or task's scope keeps its value, and must not undo this one when it ends.
        held = filter(Layers.are_all_elsewhere, _by_group(values))
        others = [layer for group in held for layer in group.open]
        beneath(others, partial(_write_all, values))
        for switch, value in values.items():
            CHOICES.pinned.pop(switch, None)
            CHOICES.pinned[switch] = value
    _announce(before, right)


def _for_child() -> list[handover.Adoption]:
    """The pins and then the open scopes, in the order in which they were written."""
    pins = [partial(_adopt_pin, s.name, value) for s, value in list(CHOICES.pinned.items())]
    held: dict[str, Value] = {}
    for part in list(_values.values()):
        for switch, written in part.items():
            present = access.read(switch)
            held.pop(switch.name, None)
            held[switch.name] = written if present is None else present
    return [*pins, *(partial(_adopt_scope, *item) for item in held.items())]


def _adopt_pin(name: str, value: Value) -> None:
    pin({SWITCHES[name]: value}, "api")


def _adopt_scope(name: str, value: Value) -> None:
    # For the child, its parent's scope never ends.
    scope = flags(**{name: value})  # type: ignore[arg-type]
    scope.__enter__()
    _parents_scopes.append(scope)


handover.hand_down(_for_child)


def _by_group(values: Mapping[Switch, Value]) -> dict[Layers, dict[Switch, Value]]:
    """Writes to different groups cannot affect each other."""
    groups: dict[Layers, dict[Switch, Value]] = {}
    for switch, value in values.items():
        if switch.kind == "device":
            group = vars(_this_thread).setdefault("layers", Layers())
        else:
            group = _layers["precision" if switch.cell or switch.reaches else switch.name]
        if not access.is_inert(switch):
            groups.setdefault(group, {})[switch] = value
    return groups


def _end(layers: Layers, layer: Layer) -> None:
    del _values[layer]
    layers.end(layer)


def _prepare(values: Mapping[Switch, Value]) -> dict[Switch, Value]:
    for switch in values:
        if not access.exists(switch):
            raise ConfigError(f"torch {torch.__version__} has no {switch.spelling}")
    if CHOICES.listener:
        CHOICES.listener.about_to_set()
    return _read_all(values)


def _write_all(values: Mapping[Switch, Value]) -> Undo:
    live = [switch for switch in values if not access.is_inert(switch)]
    restore = snapshots.capture(live, will_write=True)
    try:
        for switch in live:
            _write(switch, values[switch])
    except BaseException:
        restore()
        raise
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

"""Validates and normalises the values that users give for torch's settings."""

import sys
from collections.abc import Mapping
from typing import cast

from torchguard.model.errors import ConfigError, unknown
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Switch, Value


def checked_values(given: Mapping[str, object]) -> dict[Switch, Value]:
    """Raises ConfigError, a ValueError, for an unknown name or a value that is not accepted."""
    values = {}
    for name, raw in given.items():
        if name not in SWITCHES:
            raise ConfigError(unknown("switch", name, SWITCHES))
        switch = SWITCHES[name]
        value = as_plain(switch, raw)
        if not switch.accepts(value):
            raise ConfigError(switch.refusal(raw))
        values[switch] = cast(Value, value)
    return values


def as_plain(switch: Switch, value: object) -> object:
    """`value` as plain data, whichever way torch or a user spells it."""
    from_torch = type(value).__module__.partition(".")[0] == "torch"
    if switch.kind == "dtype":
        return str(value).removeprefix("torch.")
    if switch.kind == "device":
        if type(value) is int:
            return _accelerator(value)
        return "cpu" if value is None else str(value) if from_torch else value
    if isinstance(value, list | tuple):
        # A reduction setting. torch reads a bare bool as (value, True).
        return value[0] if value and list(value[1:]) in ([], [True]) else tuple(value)
    if from_torch and hasattr(type(value), "name"):
        return str(getattr(value, "name")).lower()  # noqa: B009 - one of torch's enums
    return value


def _accelerator(index: int) -> str:
    """A bare number means a device of the kind that torch was built for."""
    try:
        return str(sys.modules["torch"].device(index))
    except (KeyError, AttributeError, RuntimeError):
        return f"cuda:{index}"

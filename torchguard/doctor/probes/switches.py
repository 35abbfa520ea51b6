"""Doctor's self-tests: each way to write each torch setting is blocked, as torch's getters show."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import torch

import torchguard
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Switch
from torchguard.model.pytorch.values import as_plain

from .expectations import NotTried, ProbeFailure, Probes, expect, expect_block

_OWN_ARGUMENTS: dict[str, Callable[[], object]] = {
    "torch.set_default_dtype": lambda: torch.float64,
    "torch.set_default_tensor_type": lambda: torch.DoubleTensor,
    "torch.set_deterministic_debug_mode": lambda: "error",
}
"""For setters that do not take the catalogue's plain values."""


def probes() -> Probes:
    for switch in SWITCHES.values():
        for spelling in filter(None, (switch.attribute, *switch.setters)):
            yield spelling, partial(_try_to_write, switch, spelling)


def _try_to_write(switch: Switch, spelling: str) -> None:
    owner, _, name = spelling.rpartition(".")
    try:
        _lookup(spelling)
        before = _read(switch)
    except AttributeError:
        raise NotTried("this release of torch lacks it") from None
    if before is None:
        raise NotTried("this build of torch has no use for it")
    options = {"count": (3, 4), "device": ("meta",)}.get(switch.kind, switch.choices)
    value = next(option for option in options if option not in (before, "none", "default"))
    argument = _OWN_ARGUMENTS[spelling]() if spelling in _OWN_ARGUMENTS else value
    is_attribute = spelling == switch.attribute
    write = partial(setattr, _lookup(owner), name) if is_attribute else partial(_lookup(spelling))
    try:
        expect_block("unscoped-flag", partial(write, argument))
        expect(_read(switch) == before, "it was blocked, and changed all the same")
    except ProbeFailure:
        # One broken hook must not fail the probes after it.
        with suppress(ValueError):
            original: Any = next((choice for choice in switch.choices if choice == before), before)
            torchguard.set_flags(**{switch.name: original})
        raise


def _read(switch: Switch) -> object:
    raw = _lookup(switch.getter)() if switch.getter else _lookup(switch.spelling)
    return as_plain(switch, raw)


def _lookup(dotted: str) -> Any:
    return reduce(getattr, dotted.split(".")[1:], torch)

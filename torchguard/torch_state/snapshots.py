"""Saves torch's global settings so that they can be restored exactly."""

from collections.abc import Iterable
from contextlib import ExitStack

import torch

from torchguard.model.pytorch.switch import Switch
from torchguard.process.undo import Undo
from torchguard.torch_state import access, determinism, precision, private


def capture(switches: Iterable[Switch], *, will_write: bool = False) -> Undo:
    """A function that restores `switches`, writing only what differs by then."""
    wanted = list(switches)
    steps = [_capture_one(s, will_write) for s in wanted if not precision.covers(s)]
    if precisions := [switch for switch in wanted if precision.covers(switch)]:
        steps.append(precision.capture(precisions))

    def restore() -> None:
        # Every step runs even if one fails.
        with ExitStack() as stack:
            for step in steps:
                stack.callback(step)

    return restore


def _capture_one(switch: Switch, will_write: bool) -> Undo:
    if switch.name == "deterministic_algorithms":
        return determinism.capture()
    if switch.kind == "device":
        # None, unlike "cpu", leaves no function mode behind to slow every operation.
        device = private.chosen_default_device()
        return lambda: torch.set_default_device(device)
    before = access.read(switch, may_ask_device=will_write)

    def restore() -> None:
        if before is not None and access.read(switch, may_ask_device=will_write) != before:
            access.write(switch, before)

    return restore

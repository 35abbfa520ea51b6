"""Reads and writes one switch as plain data, without starting CUDA or importing dynamo."""

from functools import cache
from typing import Any, cast

import torch

from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.pytorch.values import as_plain
from torchguard.torch_state import determinism, private
from torchguard.torch_state.generators import cuda_has_started

_ASK_ROCM = ("preferred_blas_library", "preferred_rocm_fa_library")
"""On ROCm their getters look at the device, and so do their setters, which call the getters."""


@cache
def holder(switch: Switch) -> tuple[Any, str]:
    """The object and name that make up the switch's spelling; raises AttributeError."""
    owner, _, name = switch.spelling.rpartition(".")
    return private.lookup(owner), name


@cache
def exists(switch: Switch) -> bool:
    """Whether this release of torch has the switch."""
    try:
        getattr(*holder(switch))
    except AttributeError:
        return False
    except RuntimeError:
        pass  # A legacy TF32 getter in a mixed state.
    return True


@cache
def is_inert(switch: Switch) -> bool:
    """Whether this build lacks what the switch governs, which torch shows by a value of None."""
    try:
        return switch.attribute is not None and getattr(*holder(switch)) is None
    except (AttributeError, RuntimeError):
        return False


def read(switch: Switch, *, may_ask_device: bool = False) -> Value:
    """The current value; None where torch lacks the switch or refuses to say."""
    if (
        torch.version.hip
        and switch.name in _ASK_ROCM
        and not (may_ask_device or cuda_has_started())
    ):
        return None
    try:
        return cast(Value, as_plain(switch, _read(switch)))
    except (AttributeError, RuntimeError):
        return None


def write(switch: Switch, value: Any) -> None:
    """Does what a user's write would, but also while flags are frozen."""
    if switch.name == "deterministic_algorithms":
        determinism.write(value)
    elif switch.name == "detect_anomaly":
        torch.set_anomaly_enabled(value, torch.is_anomaly_check_nan_enabled())
    elif switch.attribute:
        private.assign_even_if_frozen(*holder(switch), value)
    else:
        getattr(*holder(switch))(getattr(torch, value) if switch.kind == "dtype" else value)


def _read(switch: Switch) -> object:
    if switch.name == "deterministic_algorithms":
        return determinism.read()
    if switch.kind == "device":
        return private.chosen_default_device() or private.tensor_type_device()
    if switch.native and (False, False) in switch.choices:
        return private.lookup(private.native_getter(switch))()  # Only it shows split-K.
    if switch.getter is None:
        return getattr(*holder(switch))
    return private.lookup(switch.getter)()

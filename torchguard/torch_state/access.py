"""Reads and writes one global torch setting as plain data, without starting CUDA or dynamo."""

from collections.abc import Callable
from functools import cache, partial
from operator import methodcaller
from typing import Any, cast

import torch
import torch.backends.opt_einsum  # Older releases load it only for the first `einsum`.

from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.pytorch.values import as_plain
from torchguard.torch_state import determinism, private
from torchguard.torch_state.generators import cuda_has_started

_ASK_ROCM = ("preferred_blas_library", "preferred_rocm_fa_library")
"""On ROCm their getters look at the device, and so do their setters, which call the getters."""
_UNKNOWN_NAME = (AttributeError, AssertionError)
"""The second is from `cuda.matmul` in torch 2.1."""


@cache
def holder(switch: Switch) -> tuple[Any, str]:
    """The object and name that make up the switch's spelling; raises AttributeError."""
    owner, _, name = switch.spelling.rpartition(".")
    return private.lookup(owner), name


@cache
def exists(switch: Switch) -> bool:
    """Whether this release of torch has the switch."""
    try:
        value = getattr(*holder(switch))
    except _UNKNOWN_NAME:
        return False
    except RuntimeError:
        return True  # A legacy TF32 getter in a mixed state.
    # A program written for a newer release may have stored the name, which torch then ignores.
    return value is None or switch.native is None or hasattr(private.native, switch.native)


@cache
def is_inert(switch: Switch) -> bool:
    """Whether this build lacks what the switch governs, which torch shows by a value of None."""
    try:
        return switch.attribute is not None and getattr(*holder(switch)) is None
    except (*_UNKNOWN_NAME, RuntimeError):
        return False


def read(switch: Switch, *, may_ask_device: bool = False) -> Value:
    """The current value; None where torch lacks the switch or refuses to say."""
    if (
        torch.version.hip
        and switch.name in _ASK_ROCM
        and not (may_ask_device or cuda_has_started())
    ):
        return None
    if not exists(switch):
        return None
    try:
        value = _reader(switch)()
        return value if type(value) is bool else cast(Value, as_plain(switch, value))
    except (*_UNKNOWN_NAME, RuntimeError):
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


@cache
def _reader(switch: Switch) -> Callable[[], object]:
    """Chosen once, since the pytest plugin reads every switch around every test."""
    if switch.name == "deterministic_algorithms":
        return determinism.read
    if switch.kind == "device":
        return lambda: private.chosen_default_device() or private.tensor_type_device()
    # Only the native getter shows split-K.
    is_pair = switch.native and (False, False) in switch.choices
    if (getter := private.native_getter(switch) if is_pair else switch.getter) is None:
        return partial(getattr, *holder(switch))
    owner, _, name = getter.rpartition(".")
    return partial(methodcaller(name), private.lookup(owner))

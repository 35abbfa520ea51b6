"""The global generators: Python's, numpy's and torch's. Looking never starts a device."""

import ctypes
import random
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

import torch

from torchguard.model.undo import Undo
from torchguard.torch_state import private
from torchguard.torch_state.private.devices import mark_queue
from torchguard.torch_state.private.loaders import bit_generator

# Unless someone chooses one, torch draws the CPU's seed from all 64-bit numbers.
_CHOSEN_SEED_RANGE = 2**44
_TWISTER_BYTES = 625 * 4


def host_generators() -> dict[str, Any]:
    """Those of the CPU, torch's first, by the labels that records hold."""
    found = {
        "torch's global generator": torch.default_generator,
        "the random module": random.random.__self__,  # type: ignore[attr-defined]
    }
    numpy = sys.modules.get("numpy.random")
    return found | ({"numpy's global generator": numpy.random.__self__} if numpy else {})


def seed_all(seed: int) -> None:
    random.seed(seed)
    if numpy := numpy_random():
        numpy.seed(seed % 2**32)
    torch.manual_seed(seed)


def looks_chosen(seed: int) -> bool:
    """Whether a person picked this seed. A negative one shows as just below 2**64."""
    return min(seed, 2**64 - seed) < _CHOSEN_SEED_RANGE


def cuda_has_started() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def initial_seeds() -> dict[str, int]:
    """By device: the CPU, and each GPU once CUDA has started."""
    gpus = {f"cuda:{index}": gpu.initial_seed() for index, gpu in enumerate(_gpus())}
    return {"cpu": torch.initial_seed(), **gpus}


class Position(NamedTuple):
    """Where a stream stands."""

    seed: int
    progress: int
    """A GPU's offset, or a hash of the CPU's state."""


def position(device: str) -> Position | None:
    """Of "cpu" or "cuda:N". None before CUDA starts, and while a graph is being captured."""
    if device == "cpu":
        cpu = torch.default_generator
        return Position(cpu.initial_seed(), hash(private.state_bytes(cpu)))
    try:
        gpu = _gpus()[int(device.removeprefix("cuda:"))]
        return Position(gpu.initial_seed(), gpu.get_offset())
    except (IndexError, RuntimeError):
        return None


def positions() -> dict[str, Position]:
    """Of every device whose stream can be read now."""
    devices = ["cpu", *(f"cuda:{index}" for index in range(len(_gpus())))]
    return {device: now for device in devices if (now := position(device))}


def checksum(value: Any) -> int | None:
    """Of a generator's state, equal in every process. None if this is no generator."""
    kind, numpy = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, torch.Generator):
        return crc32(private.state_bytes(value))
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        _, words, spare = random.Random.getstate(value)
        return hash((words, spare or 0)) % 2**32
    if numpy is None or not hasattr(numpy, "RandomState"):  # It may be half imported.
        return None
    if issubclass(kind, numpy.Generator | numpy.RandomState):
        return checksum(bit_generator(value))
    if kind is numpy.MT19937:  # Its `state` takes a hundred times as long.
        return crc32(ctypes.string_at(value.ctypes.state_address, _TWISTER_BYTES))
    return crc32(repr(value.state).encode()) if issubclass(kind, numpy.BitGenerator) else None


def checksums() -> dict[str, int]:
    """Of each global generator that can be read now."""
    names = zip(("torch", "random", "numpy"), host_generators().values(), strict=False)
    found = {name: checksum(generator) or 0 for name, generator in names}
    for index in range(len(_gpus())):
        if now := position(f"cuda:{index}"):
            found[f"cuda:{index}"] = crc32(repr(now).encode())
    return found


def moved_on(before: dict[str, Position], after: dict[str, Position]) -> list[str]:
    """The devices that stand elsewhere in the same stream."""
    return [
        device
        for device, now in after.items()
        if (then := before.get(device)) and then.seed == now.seed and then != now
    ]


def gpu_name(device: torch.device | str | int = "cuda") -> str:
    """As `position` takes it. CUDA must have started."""
    index = device if isinstance(device, int) else torch.device(device).index
    return f"cuda:{torch.cuda.current_device() if index is None else index}"


def devices_in_use() -> list[str]:
    """Those whose global generators have moved on from their seeds."""
    cpu = torch.default_generator
    fresh = torch.Generator("cpu").manual_seed(cpu.initial_seed())
    used = [] if private.state_bytes(cpu) == private.state_bytes(fresh) else ["cpu"]
    gpus = (f"cuda:{index}" for index in range(len(_gpus())))
    return used + [gpu for gpu in gpus if (now := position(gpu)) and now.progress]


def _gpus() -> Sequence[torch.Generator]:
    return torch.cuda.default_generators if cuda_has_started() else ()


def capture() -> Undo:
    """A function that puts every stream back. Neither step starts a device."""
    steps: list[Undo] = [
        partial(random.setstate, random.getstate()),
        partial(torch.set_rng_state, torch.get_rng_state()),
        *map(_capture_device, private.queueing_device_modules()),
    ]
    if numpy := numpy_random():
        steps.append(partial(numpy.set_state, numpy.get_state(legacy=False)))
    if torch.backends.mps.is_available():
        steps.append(partial(torch.mps.set_rng_state, torch.mps.get_rng_state()))

    def restore() -> None:
        for step in steps:
            step()

    return restore


def _capture_device(module: Any) -> Undo:
    states: list[torch.Tensor] = []

    def save() -> None:
        states.extend(module.get_rng_state(index) for index in range(module.device_count()))

    def restore() -> None:
        for index, state in enumerate(states):
            module.set_rng_state(state, index)

    if module.is_initialized():
        save()
        return restore
    # Saving at the start, rather than replaying the queue afterwards, gives a seed for "the
    # current device" to the one that is current then.
    put_back = mark_queue(module, save)
    return lambda: restore() if module.is_initialized() else put_back()


def numpy_random() -> Any:
    # torch has imported numpy if it is installed.
    return getattr(sys.modules.get("numpy"), "random", None)

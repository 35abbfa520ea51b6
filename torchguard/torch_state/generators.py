"""The global generators: Python's, numpy's and torch's. Looking never starts a device."""

import ctypes
import random
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

import torch

from torchguard.process.undo import Undo
from torchguard.process.unpatched import time
from torchguard.torch_state import private
from torchguard.torch_state.device_generators import HiddenGenerator, beyond_cuda
from torchguard.torch_state.private.devices import mark_queue, present
from torchguard.torch_state.private.loaders import bit_generator

# Unless someone chooses one, torch draws the CPU's seed from all 64-bit numbers.
_CHOSEN_SEED_RANGE = 2**44
# A GPU's has only 53 bits, so one in 512 would lie in that range.
_SMALL_SEED_RANGE = 2**32
# On Windows the CPU's is the nanoseconds since the machine started, read when torch was imported.
_LOADED_AT = time.perf_counter_ns()
_SINCE_IMPORT = range(max(_SMALL_SEED_RANGE, _LOADED_AT - 600 * 10**9), _LOADED_AT)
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
    torch.manual_seed(seed)  # First, since a device may refuse.
    random.seed(seed)
    if numpy := numpy_random():
        numpy.seed(seed % 2**32)


def looks_chosen(seed: int, device: str = "cpu") -> bool:
    """Whether a person picked this seed. A negative one shows as just below 2**64."""
    size = min(seed, 2**64 - seed)
    if device != "cpu" and size >= _SMALL_SEED_RANGE:
        cpus = torch.initial_seed()
        return abs(seed - cpus) < _SMALL_SEED_RANGE and looks_chosen(cpus)
    return size < _CHOSEN_SEED_RANGE and not (sys.platform == "win32" and seed in _SINCE_IMPORT)


def cuda_has_started() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured. A GPU's generator then raises, or misleads."""
    return cuda_has_started() and torch.cuda.is_current_stream_capturing()


def can_be_read(generator: torch.Generator) -> bool:
    return not is_capturing() or generator.device.type == "cpu"


def refuse_during_capture(function: str) -> None:
    if is_capturing():
        raise RuntimeError(
            f"torchguard.{function}() cannot save or set a GPU's random state while a CUDA graph is"
            " being captured. Use it around the capture, or around replay()"
        )


def initial_seeds() -> dict[str, int]:
    """By device: the CPU, and each GPU that can be read now."""
    gpus = {f"cuda:{index}": gpu.initial_seed() for index, gpu in enumerate(_gpus())}
    return {"cpu": torch.initial_seed(), **gpus}


class Position(NamedTuple):
    """How far a generator has come from its seed."""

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
    """Of every device whose RNG state can be read now."""
    devices = ["cpu", *(f"cuda:{index}" for index in range(len(_gpus())))]
    return {device: now for device in devices if (now := position(device))}


def checksum(value: Any) -> int | None:
    """Of a generator's state, equal in every process. None if there is none to read."""
    kind, numpy = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, torch.Generator) or kind is HiddenGenerator:
        return crc32(private.state_bytes(value)) if can_be_read(value) else None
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
    return found | {name: checksum(generator) or 0 for name, generator in beyond_cuda().items()}


def moved_on(before: dict[str, Position], after: dict[str, Position]) -> list[str]:
    """The devices whose generator has the same seed and another state."""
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
    return torch.cuda.default_generators if cuda_has_started() and not is_capturing() else ()


def capture() -> Undo:
    """A function that puts every RNG state back. Neither step starts a device that queues seeds."""
    # Every step runs even if one fails, and so do those so far if a device cannot be read.
    with ExitStack() as steps:
        steps.callback(partial(random.setstate, random.getstate()))
        steps.callback(partial(torch.set_rng_state, torch.get_rng_state()))
        if numpy := numpy_random():
            steps.callback(partial(numpy.set_state, numpy.get_state(legacy=False)))
        queueing = private.queueing_device_modules()
        for module in queueing:
            steps.callback(_capture_device(module, is_queueing=not module.is_initialized()))
        for module in present(but=queueing).values():
            steps.callback(_capture_device(module, is_queueing=False))
        return steps.pop_all().close


def _capture_device(module: Any, *, is_queueing: bool) -> Undo:
    states: list[torch.Tensor] = []

    def save() -> None:
        states.extend(module.get_rng_state(index) for index in range(module.device_count()))

    def restore() -> None:
        for index, state in enumerate(states):
            module.set_rng_state(state, index)

    if not is_queueing:
        save()
        return restore
    # Saving at the start, rather than replaying the queue afterwards, gives a seed for "the
    # current device" to the one that is current then.
    put_back = mark_queue(module, save)
    return lambda: restore() if module.is_initialized() else put_back()


def numpy_random() -> Any:
    # torch has imported numpy if it is installed.
    return getattr(sys.modules.get("numpy"), "random", None)

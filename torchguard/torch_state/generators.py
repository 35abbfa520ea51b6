"""Looks at torch's global generators, without drawing from one or starting a device."""

from collections.abc import Sequence

import torch

from torchguard.torch_state import private


def cuda_has_started() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def initial_seeds() -> dict[str, int]:
    """By device: the CPU, and each GPU once CUDA has started."""
    gpus = {f"cuda:{index}": gpu.initial_seed() for index, gpu in enumerate(_gpus())}
    return {"cpu": torch.initial_seed(), **gpus}


def numbers_were_drawn() -> bool:
    """Whether any global generator has moved on from its seed."""
    cpu = torch.default_generator
    fresh = torch.Generator("cpu").manual_seed(cpu.initial_seed())
    if private.state_bytes(cpu) != private.state_bytes(fresh):
        return True
    try:
        return any(gpu.get_offset() for gpu in _gpus())
    except RuntimeError:
        return False  # Not to be asked while a CUDA graph is being captured.


def _gpus() -> Sequence[torch.Generator]:
    return torch.cuda.default_generators if cuda_has_started() else ()

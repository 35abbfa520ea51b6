"""The global generators of devices of any type. Looking never starts a device."""

from dataclasses import dataclass
from typing import Any

import torch

from torchguard.torch_state.private import devices
from torchguard.torch_state.private.tensors import Unseen


@dataclass(frozen=True)
class HiddenGenerator:
    """Stands for one that a device's module does not hand out. Only its state can be read."""

    device: torch.device

    def get_state(self) -> Any:
        with Unseen():
            return getattr(torch, self.device.type).get_rng_state(self.device.index)


def generator_of(device: torch.device) -> Any:
    """None for the CPU, before the device starts, and if it has no generator of its own."""
    if not (found := of_kind(device.type)):
        return None
    if device.index is not None:
        return found[device.index]
    return found[getattr(getattr(torch, device.type), "current_device", int)()]


def beyond_cuda() -> dict[str, Any]:
    """By device, such as "mps:0"."""
    kinds = (kind for kind in devices.kinds() if kind != "cuda")
    return {f"{kind}:{i}": each for kind in kinds for i, each in enumerate(of_kind(kind))}


def of_kind(kind: str) -> list[Any]:
    module = vars(torch).get(kind)
    if module is None or not devices.has_started(module):
        return []
    return devices.default_generators(module) or [
        HiddenGenerator(torch.device(kind, index)) for index in range(module.device_count())
    ]

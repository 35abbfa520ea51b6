"""The private parts of `torch.nn.Module` that show when a model is made, and when it changes."""

from collections.abc import Callable
from typing import Any

import torch

from torchguard.torch_state.private import native

COPY_MODULE = "torch.nn.Module.__setstate__"
"""Gives a copied or unpickled module its parameters, without registering them."""


def on_parameter_registration(hook: Callable[[Any, str, Any], None]) -> None:
    # The public function would use up a handle's id, and those are in pickles of hooked modules.
    hooks: dict[Any, Any] = torch.nn.modules.module._global_parameter_registration_hooks
    hooks["torchguard"] = hook


def own_parameters(module: object) -> list[Any]:
    parameters = list(vars(module).get("_parameters", {}).values())
    return [parameter for parameter in parameters if parameter is not None]


def count_updates(module: object) -> int:
    """A number that grows when the module's own parameters are changed in place."""
    with native.DisableTorchFunction():
        return sum(p._version for p in own_parameters(module) if not p.is_inference())

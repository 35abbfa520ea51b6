"""Hooks on the making of models. None of them runs in a training step."""

from types import FrameType
from typing import Any

import torch

from torchguard.guard.hooks.patcher import Patcher
from torchguard.guard.judges.trials import Models
from torchguard.torch_state.private import modules


def install(patcher: Patcher, models: Models) -> None:
    def registering(module: Any, name: str, parameter: Any) -> None:
        if torch.compiler.is_compiling():
            return
        with patcher.surviving_faults:
            # `module.weight -= step` registers the same parameter again.
            if not any(parameter is held for held in modules.own_parameters(module)):
                models.made(module)

    def copied(caller: FrameType, result: None, module: Any, *args: Any, **kwargs: Any) -> None:
        if modules.own_parameters(module):
            models.made(module)

    modules.on_parameter_registration(registering)
    patcher.surround(modules.COPY_MODULE, after=copied)

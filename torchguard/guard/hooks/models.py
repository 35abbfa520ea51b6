"""Hooks on the making of models. None of them runs in a training step."""

import sys
from functools import partial
from types import FrameType
from typing import Any

from torch.nn import Parameter

from torchguard.guard.hooks.patcher import Patcher
from torchguard.guard.hooks.steps import FirstSteps
from torchguard.guard.judges.late_seeds import LateSeeds
from torchguard.guard.judges.trials import Models
from torchguard.torch_state import private
from torchguard.torch_state.private import modules


def install(patcher: Patcher, models: Models, late: LateSeeds, first_steps: FirstSteps) -> None:
    def registering(module: Any, name: str, parameter: Any) -> None:
        if private.is_compiling():
            return
        if id(module) == late.layer_in_making and modules.is_further_parameter(module, name):
            return
        with patcher.surviving_faults:
            # `module.weight -= step` registers the same parameter again.
            if not modules.holds(module, parameter):
                models.made(module)
                late.registering(sys._getframe(1), module, name, parameter)

    def copied(caller: FrameType, result: None, module: Any, *args: Any, **kwargs: Any) -> None:
        if modules.own_parameters(module):
            models.made(module)

    def created(caller: FrameType, parameter: Any, *args: Any, **kwargs: Any) -> None:
        late.created(caller, parameter)

    original = vars(Parameter)["__new__"]
    patcher.surround("torch.nn.Parameter.__new__", after=created)
    first_steps.at_end(partial(setattr, Parameter, "__new__", original))
    modules.on_parameter_registration(registering)
    patcher.surround(modules.COPY_MODULE, after=copied)
    patcher.surround(
        "torch.nn.Module.load_state_dict",
        before=lambda *args, **kwargs: late.loading(done=False),
        always=lambda: late.loading(done=True),
    )
    first_steps.watch(late.before_step, before=True)
    first_steps.watch(late.after_step)
    first_steps.at_end(late.end)

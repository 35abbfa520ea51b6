"""The private names through which every optimizer's step is seen."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch.optim

from torchguard.process.undo import Undo

StepHook = Callable[[Any, Any, Any], None]

PREPARE_OPTIMIZER = "torch.optim.Optimizer._patch_step_function"
"""Runs for every optimizer that is made, copied or unpickled."""


def on_every_step(before: StepHook, after: StepHook) -> Undo:
    """The undo may be called from within a hook. Beside hooks of others, ours stay in place."""
    # The public functions would use up handles' ids, and those are in pickles of hooked modules.
    home = sys.modules[torch.optim.Optimizer.__module__]
    tables = home._global_optimizer_pre_hooks, home._global_optimizer_post_hooks
    key = "torchguard"
    tables[0][key], tables[1][key] = before, after

    def remove() -> None:
        for table in tables:
            # A loop over the table, in any thread, raises at a change unless it is at the end.
            if list(table) == [key]:
                del table[key]

    return remove


def is_nested_step(step: FrameType, optimizer: object) -> bool:
    """Whether `step`, which calls the hooks, runs because a subclass calls its parent's step."""
    frame = step.f_back
    while frame is not None:
        if frame.f_code is step.f_code and frame.f_locals.get("self") is optimizer:
            return True
        frame = frame.f_back
    return False

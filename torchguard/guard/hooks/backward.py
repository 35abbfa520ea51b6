"""A hook around backward passes, for the first steps only."""

import sys
from typing import Any

from torchguard.guard.hooks.patcher import Patcher
from torchguard.guard.hooks.steps import FirstSteps
from torchguard.guard.judges.backward import BackwardJudge
from torchguard.torch_state import private
from torchguard.torch_state.private import RUN_BACKWARD


def install(patcher: Patcher, first_steps: FirstSteps, judge: BackwardJudge) -> None:
    home, _, name = RUN_BACKWARD.rpartition(".")
    namespace = vars(private.lookup(home))
    if (original := namespace.get(name)) is None:
        patcher.missing.append(RUN_BACKWARD)
        return
    # One for all threads: on a GPU, the passes inside the outermost run in others.
    is_running = False

    def begin() -> bool:
        with patcher.surviving_faults:
            if first_steps.is_watching and not (is_running or private.is_compiling()):
                judge.begin()
                return True
        return False

    def finish() -> None:
        with patcher.surviving_faults:
            judge.finish(sys._getframe(1))
            first_steps.after_backward_pass()

    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_running
        if not begin():
            return original(*args, **kwargs)
        try:
            is_running = True
            result = original(*args, **kwargs)
            finish()
            return result
        finally:
            is_running = False

    def remove() -> None:
        if namespace[name] is run:
            namespace[name] = original

    private.hide_from_dynamo(begin.__code__)
    private.hide_from_dynamo(finish.__code__)
    private.hide_from_dynamo(run.__code__, with_callees=False)
    namespace[name] = run
    first_steps.at_end(remove)

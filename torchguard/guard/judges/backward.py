"""A backward pass that moves a global generator on: `rng-in-backward`."""

import sys
import threading
from dataclasses import replace
from functools import partial
from types import FrameType

from torchguard.guard.attribution.authors import nearest_author
from torchguard.guard.attribution.frames import CodeKind, kind_of_code
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.guard.policy import Policy
from torchguard.guard.training_listener import TrainingListener
from torchguard.model.rules import advice
from torchguard.torch_state.generators import Position, moved_on, positions

_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


class BackwardJudge(TrainingListener):
    def __init__(self, policy: Policy, seeds: SeedJudge) -> None:
        self._policy = policy
        self._seeds = seeds
        self._start: dict[str, Position] = {}
        self._rewinds = 0

    def before_backward(self, roots: object) -> None:
        self._start, self._rewinds = positions(), self._seeds.rewinds

    def after_backward(self) -> None:
        moved = moved_on(self._start, positions())
        # After a seed or a restored state, the numbers may well be those of the forward pass.
        if not moved or self._rewinds != self._seeds.rewinds or _another_thread_may_draw():
            return
        if author := nearest_author(sys._getframe()):
            # A mode only passes the program's call on.
            callers = [s for s in author.callers if "__torch_function__" not in s.function]
            author = replace(author, callers=callers)
            words = partial(advice.rng_in_backward, moved)
            self._policy.report("rng-in-backward", author.at_users_line(), words)


def _another_thread_may_draw() -> bool:
    """Whether one runs the user's code, or may have done so a moment ago."""
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    frame: FrameType | None
    for frame in stacks.values():
        while frame is not None:
            is_users = kind_of_code(frame.f_code.co_filename) is CodeKind.USER
            if is_users or frame.f_globals.get("__name__") in _POOLS:
                return True
            frame = frame.f_back
    return False

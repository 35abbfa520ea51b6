"""Weights that were drawn before the first seed, and are then trained: `late-seed`."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch.optim import Optimizer

from torchguard.guard.attribution.authors import Author, nearest_author
from torchguard.guard.attribution.call_sites import CodeSite, site_of
from torchguard.guard.attribution.frames import CodeKind, is_program_frame, kind_of_code
from torchguard.guard.judges.early_weights import Draw, EarlyWeights, are_close
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.guard.policy import Policy
from torchguard.model.findings import Place
from torchguard.model.rules import advice
from torchguard.torch_state.private import modules

_FIRST, _ONE_IN = 12, 64
"""Of the modules that one line makes, the first are followed, and then only some."""


class LateSeeds:
    def __init__(self, policy: Policy, seeds: SeedJudge) -> None:
        self.layer_in_making: int | None = None
        """The id of one of torch's own. Its further parameters are seen when it is finished."""
        self._policy = policy
        self._is_seeded = seeds.cpu_is_seeded
        self._weights: EarlyWeights | None = EarlyWeights()
        self._seeded_at: Place | None = None
        self._made_by_line: Counter[tuple[int, int]] = Counter()
        self._untouched: dict[int, Draw] = {}
        """By the id of a parameter that is about to be stepped."""

    def registering(self, frame: FrameType, module: Any, name: str, parameter: Any) -> None:
        """`frame` is that of `register_parameter`."""
        weights = self._weights
        if weights is None:
            return
        maker = frame
        while maker.f_code.co_name in modules.REGISTERING and maker.f_back:
            maker = maker.f_back
        is_constructor = maker.f_code.co_name == "__init__"
        is_layer = is_constructor and kind_of_code(maker.f_code.co_filename) is CodeKind.TORCH
        self.layer_in_making = id(module) if is_layer else None
        if weights.is_full or (is_constructor and self._is_one_of_many(maker)):
            weights.skipped(module, name)
        elif not self._is_seeded() and (author := nearest_author(maker)):
            if is_layer:
                ending = partial(self._end_layer, module, author, weights.begin_layer())
                # Nothing else tells its own draws from what the program then writes over them.
                maker.f_locals["torchguard"] = _WhenFreed(ending)
            elif is_constructor:
                weights.registered(module, name, parameter, author)
            else:
                weights.replaced(module, name, parameter, author)

    def created(self, frame: FrameType, parameter: Any) -> None:
        """`frame` has called `Parameter`."""
        weights = self._weights
        if weights is None or weights.is_full or not is_program_frame(frame) or self._is_seeded():
            return
        if site_of(frame).draws_weights and (author := nearest_author(frame)):
            weights.created(parameter, author)

    def seeding(self, caller: FrameType) -> None:
        if self._weights and not self._is_seeded():
            self._weights.review_all()
            author = nearest_author(caller) if self._weights.draws else None
            self._seeded_at = author.at_users_line().site.place if author else None

    def loading(self, *, done: bool) -> None:
        if self._weights and not self._is_seeded():
            self._weights.review_all(loaded=done)

    def before_step(self, optimizer: Optimizer) -> None:
        if not (self._weights and self._seeded_at and self._is_seeded()):
            return
        for parameter in _parameters(optimizer):
            self._untouched.pop(id(parameter), None)
            draws = self._weights.draws.get(modules.shape_of(parameter))
            if draws and (now := modules.sample(parameter)):
                for draw in draws:
                    if are_close(draw.values, now.values):
                        self._untouched[id(parameter)] = draw
                        break

    def after_step(self, optimizer: Optimizer) -> None:
        if not (self._untouched and self._seeded_at):
            return
        words = partial(advice.late_seed, self._seeded_at)
        authors = {}
        for parameter in _parameters(optimizer):
            draw = self._untouched.pop(id(parameter), None)
            if draw and parameter.grad is not None:
                author = _at_line_of_model(draw.author)
                authors[author.site.place] = author
        for author in authors.values():
            self._policy.report("late-seed", author, words)

    def end(self) -> None:
        self._weights, self._untouched = None, {}

    def _end_layer(self, module: Any, author: Author, start: Any) -> None:
        with self._policy.recorder.surviving_faults:
            if self._weights:
                self._weights.end_layer(module, modules.parameter_names(module), author, start)

    def _is_one_of_many(self, frame: FrameType) -> bool:
        while frame.f_back and kind_of_code(frame.f_code.co_filename) is CodeKind.TORCH:
            frame = frame.f_back
        line = id(frame.f_code), frame.f_lasti
        count = self._made_by_line[line] = self._made_by_line[line] + 1
        return count > _FIRST and count % _ONE_IN != 0


class _WhenFreed:
    """Among the locals of a frame, it calls back as the frame returns."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def __del__(self) -> None:
        self._callback()


def _parameters(optimizer: Optimizer) -> Iterator[Any]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _at_line_of_model(author: Author) -> Author:
    """The line that makes the whole model is the one to move, not those of its layers."""
    callers = author.callers
    inside = max((n + 1 for n, site in enumerate(callers) if _constructs_module(site)), default=0)
    site = next((site for site in callers[inside:] if not site.is_installed), None)
    return replace(author, sites=[site]) if site else author.at_users_line()


def _constructs_module(site: CodeSite) -> bool:
    if site.code.co_name != "__init__":
        return False
    owner = site.module_globals.get(site.unit[1])
    # A class inside a function cannot be looked up.
    return not isinstance(owner, type) or issubclass(owner, torch.nn.Module)

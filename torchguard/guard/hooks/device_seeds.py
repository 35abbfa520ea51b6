"""Hooks on the seeding that passes through neither `torch.manual_seed` nor CUDA's seed queue."""

from contextlib import suppress
from functools import partial
from types import FrameType, ModuleType
from typing import Any

import torch

from torchguard.guard.attribution.frames import CodeKind, kind_of_code
from torchguard.guard.hooks.patcher import After, Hook, Patcher
from torchguard.guard.hooks.suite_seeds import telling_suite
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.guard.testing.seed_calls import RESTORE
from torchguard.model.pytorch.names import DEVICE_MODULES
from torchguard.torch_state import private
from torchguard.torch_state.private import devices


def install(patcher: Patcher, judge: SeedJudge) -> None:
    def patch(hook: Hook, kind: str, function: str) -> None:
        names = [f"{module}.{function}" for module in DEVICE_MODULES.get(kind, [f"torch.{kind}"])]
        with suppress(AttributeError):  # Kinds and releases differ in which they have.
            private.lookup(names[0])
            patcher.patch(hook, *names)

    def seeding(kind: str, every: bool, caller: FrameType, args: Any, kwargs: Any) -> None:
        try:
            seed = int(args[0] if args else kwargs["seed"])
        except (TypeError, ValueError, OverflowError, KeyError):
            return
        if _is_programs(caller):
            judge.seeding_other(caller, kind, seed, every=every)

    def saving(kind: str, caller: FrameType, args: Any, kwargs: Any) -> None:
        judge.saved_kinds.add(kind)

    def randomising(every_gpu: bool, caller: FrameType, args: Any, kwargs: Any) -> After | None:
        return judge.randomising_cuda(caller, every_gpu=every_gpu)

    def watch(kind: str) -> None:
        if isinstance(vars(torch).get(kind), ModuleType):
            patch(telling_suite(partial(seeding, kind, False), kind), kind, "manual_seed")
            patch(telling_suite(partial(seeding, kind, True), kind), kind, "manual_seed_all")
            patch(partial(saving, kind), kind, "get_rng_state")
            restoring = telling_suite(lambda *call: None, kind, lambda *call: RESTORE)
            patch(restoring, kind, "set_rng_state")

    def registering(caller: FrameType, args: Any, kwargs: Any) -> After:
        return lambda: watch(devices.custom_kind())

    for kind in (*(kind for kind in DEVICE_MODULES if kind != "cuda"), devices.custom_kind()):
        watch(kind)
    patcher.patch(registering, devices.REGISTER_DEVICE)
    patch(telling_suite(partial(randomising, False), "cuda"), "cuda", "seed")
    patch(telling_suite(partial(randomising, True), "cuda"), "cuda", "seed_all")


def _is_programs(frame: FrameType | None) -> bool:
    """Or else it is `torch.manual_seed` that goes through the devices."""
    while frame and kind_of_code(frame.f_code.co_filename) is CodeKind.GUARD:
        frame = frame.f_back
    return frame is not None and kind_of_code(frame.f_code.co_filename) is not CodeKind.TORCH

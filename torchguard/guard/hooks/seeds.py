"""Hooks on seeding.

`torch.manual_seed` itself stays untouched: TorchScript knows it by identity, and dynamo rebinds it.
The functions beneath it also see the calls of aliases that were bound before the guard.
"""

from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

import torch

from torchguard.guard.attribution.frames import (
    CodeKind,
    first_acting_frame,
    is_program_frame,
    kind_of_code,
)
from torchguard.guard.hooks import device_seeds
from torchguard.guard.hooks.patcher import After, Patcher
from torchguard.guard.hooks.suite_seeds import NO_SETTING, telling_suite
from torchguard.guard.judges.rng_restores import Saver
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.guard.testing.seed_calls import RESTORE
from torchguard.torch_state import private
from torchguard.torch_state import saved_rng_state as saved_rng_state
from torchguard.torch_state.generators import cuda_has_started, gpu_name
from torchguard.torch_state.private import devices

_ACT_FOR_THE_PROGRAM = (saved_rng_state.__name__, devices.__name__)
"""`rng_state` and `load_rng_state` save and restore as the program's own calls would."""


def install(patcher: Patcher, judge: SeedJudge) -> None:
    def seeding(caller: FrameType, args: Any, kwargs: Any) -> After | None:
        seed = None
        with suppress(TypeError, ValueError, OverflowError):  # torch will raise the same.
            seed = int(args[0])
        return None if seed is None else judge.seeding_everything(caller, seed)

    def randomising(caller: FrameType, args: Any, kwargs: Any) -> After:
        return judge.seeding_everything(caller, None)

    def queueing_cuda_call(caller: FrameType, args: Any, kwargs: Any) -> After | None:
        if kwargs.get("seed") or kwargs.get("seed_all"):
            judge.seeding_cuda(caller, private.queued_seed(args[0]), every_gpu="seed_all" in kwargs)
        elif private.restores_a_state(args[0]):
            judge.restoring_cuda(caller)
            if cuda_has_started():
                gpu = gpu_name(devices.restored_device(args[0]))
                return restoring(gpu, caller)
        return None

    def restoring(device: str, caller: FrameType, state: object = None) -> After:
        by, frame = _saver(caller), first_acting_frame(caller)
        judge.rewinds += by == "program"
        if frame and is_program_frame(frame) and isinstance(state, torch.Tensor):
            return partial(judge.restores.restored, device, by, state, frame.f_code)
        return partial(judge.restores.restored, device, by)

    def saving_cpu(caller: FrameType, args: Any, kwargs: Any) -> None:
        judge.restores.saved("cpu", _saver(caller))

    def restoring_cpu(caller: FrameType, args: Any, kwargs: Any) -> After:
        return restoring("cpu", caller, args[0] if args else None)

    def saving_gpu(caller: FrameType, args: Any, kwargs: Any) -> After:
        by = _saver(caller)
        return lambda: judge.restores.saved(gpu_name(*args, **kwargs), by)

    private.split_manual_seed()
    patcher.patch(telling_suite(seeding, "all"), private.SEED_EVERYTHING)
    patcher.patch(telling_suite(randomising, "all"), "torch.random.seed", "torch.seed")
    patcher.patch(
        telling_suite(queueing_cuda_call, "cuda", _queued_setting), private.QUEUE_CUDA_CALL
    )
    patcher.patch(saving_cpu, "torch.random.get_rng_state", "torch.get_rng_state")
    restoring_hook = telling_suite(restoring_cpu, "torch", lambda args, kwargs: RESTORE)
    patcher.patch(restoring_hook, "torch.random.set_rng_state", "torch.set_rng_state")
    patcher.patch(saving_gpu, "torch.cuda.random.get_rng_state", "torch.cuda.get_rng_state")
    device_seeds.install(patcher, judge)


def _queued_setting(args: Any, kwargs: Any) -> object:
    if kwargs.get("seed") or kwargs.get("seed_all"):
        return private.queued_seed(args[0])
    return RESTORE if private.restores_a_state(args[0]) else NO_SETTING


def _saver(caller: FrameType) -> Saver:
    frame = first_acting_frame(caller)
    while frame and frame.f_globals.get("__name__") in ("torch.cuda.random", "contextlib"):
        frame = frame.f_back
    if frame is None or kind_of_code(frame.f_code.co_filename) not in (
        CodeKind.TORCH,
        CodeKind.API,
    ):
        return "program"
    if frame.f_globals.get("__name__") in _ACT_FOR_THE_PROGRAM:
        return "program"
    if kind_of_code(frame.f_code.co_filename) is CodeKind.API:
        return "seeded"
    return "fork_rng" if frame.f_code.co_name == "fork_rng" else "torch"

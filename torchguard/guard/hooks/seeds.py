"""Hooks on seeding.

`torch.manual_seed` itself stays untouched: TorchScript knows it by identity, and dynamo rebinds it.
The functions beneath it also see the calls of aliases that were bound before the guard.
"""

from contextlib import suppress
from types import FrameType
from typing import Any

from torchguard.guard.hooks.patcher import After, Patcher
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.torch_state import private


def install(patcher: Patcher, judge: SeedJudge) -> None:
    def seeding(caller: FrameType, args: Any, kwargs: Any) -> After | None:
        seed = None
        with suppress(TypeError, ValueError, OverflowError):  # torch will raise the same.
            seed = int(args[0])
        return None if seed is None else judge.seeding_everything(caller, seed)

    def randomising(caller: FrameType, args: Any, kwargs: Any) -> After:
        return judge.seeding_everything(caller, None)

    def queueing_cuda_call(caller: FrameType, args: Any, kwargs: Any) -> None:
        if kwargs.get("seed") or kwargs.get("seed_all"):
            judge.seeding_cuda(caller, private.queued_seed(args[0]), every_gpu="seed_all" in kwargs)
        elif private.restores_a_state(args[0]):
            judge.restoring_cuda(caller)

    patcher.patch(seeding, private.SEED_EVERYTHING)
    patcher.patch(randomising, "torch.random.seed", "torch.seed")
    patcher.patch(queueing_cuda_call, private.QUEUE_CUDA_CALL)

"""Hooks on ``torch.utils.data``.

They sit on methods, and beneath `random_split`, so aliases bound before the guard are seen too.
"""

import threading
from types import FrameType
from typing import Any

from torchguard.guard.attribution import notebook_cells
from torchguard.guard.hooks.patcher import Patcher
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.guard.loaders.creation_sites import CreationSites
from torchguard.guard.loaders.epoch_progress import WorkerPass
from torchguard.guard.loaders.repeated_orders import OrderJudge
from torchguard.guard.loaders.samplers import SamplerJudge
from torchguard.guard.loaders.splits import SplitJudge
from torchguard.guard.loaders.weight_updates import WeightUpdates
from torchguard.guard.loaders.worker_rng_states import WorkerRngJudge
from torchguard.guard.policy import Policy
from torchguard.torch_state.private import loaders as names

_DATA = "torch.utils.data"
_RANDOM_SAMPLERS = ("RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler")
_PASS = "_torchguard_pass"
"""Kept on the iterator, which is never pickled: weak references are dead before its __del__."""


def install(patcher: Patcher, policy: Policy, seeds: SeedJudge) -> None:
    hooks = _Hooks(policy, seeds)
    hook = patcher.surround
    hook(f"{_DATA}.DataLoader.__init__", after=hooks.loader_made)
    for sampler in (*_RANDOM_SAMPLERS, "DistributedSampler"):
        hook(f"{_DATA}.{sampler}.__init__", after=hooks.sampler_made)
    for sampler in _RANDOM_SAMPLERS:
        hook(f"{_DATA}.{sampler}.__iter__", after=hooks.shuffling)
    hook(f"{_DATA}.DistributedSampler.__iter__", after=hooks.distributing)
    hook(f"{_DATA}.DistributedSampler.set_epoch", after=hooks.epoch_set)
    hook(names.SPLIT_PERMUTATION, after=hooks.split)
    hook(names.START_IN_PROCESS, after=hooks.started_in_process)
    hook(names.START_WORKERS, hooks.starting, hooks.started, hooks.leave_start)
    hook(names.RESTART_WORKERS, hooks.restarting, always=hooks.leave_start)
    hook(names.STOP_WORKERS, hooks.stopping)
    hook(names.CREATE_FETCHER, after=hooks.fetcher_made)
    hook("torch.optim.Optimizer.add_param_group", after=hooks.group_added)
    policy.recorder.at_exit(hooks.close)
    if shell := notebook_cells.running_shell():
        shell.events.register("pre_run_cell", hooks.before_cell)


class _Starting(threading.local):
    """The pass whose workers this thread is starting."""

    current: WorkerPass | None = None
    epoch: str | None = None


class _Hooks:
    """Each gets the caller's frame, then the result if it comes afterwards, then the arguments."""

    def __init__(self, policy: Policy, seeds: SeedJudge) -> None:
        self._creations = CreationSites()
        self._updates = WeightUpdates(seeds.reseeds.models)
        self._orders = OrderJudge(policy, self._updates, self._creations)
        policy.recorder.after_fork(self._orders.forget)
        self._samplers = SamplerJudge(policy, seeds, self._creations, self._orders)
        self._splits = SplitJudge(policy, seeds)
        self._worker_rng = WorkerRngJudge(policy, seeds.reseeds.models, self._creations)
        self._starting = _Starting()

    def loader_made(self, frame: FrameType, _: None, loader: object, /, *a: Any, **k: Any) -> None:
        self._creations.loader_made(loader, frame)
        self._samplers.loader_made(loader)
        self._worker_rng.loader_made(loader)

    def sampler_made(self, frame: FrameType, _: None, made: object, /, *a: Any, **k: Any) -> None:
        # One that a loader makes for itself counts as that loader.
        if frame.f_globals.get("__name__") != f"{_DATA}.dataloader":
            self._creations.of(made, frame)

    def shuffling(self, frame: FrameType, _: object, sampler: object) -> None:
        self._samplers.shuffling(sampler, frame)

    def distributing(self, frame: FrameType, indices: object, sampler: object) -> None:
        self._samplers.distributing(sampler, indices, self._starting.current, frame)
        if made := self._creations.of(sampler, frame):
            self._splits.sharded(made, sampler)

    def epoch_set(self, frame: FrameType, _: None, sampler: object, /, *a: Any, **k: Any) -> None:
        self._samplers.epoch_set(sampler)

    def split(self, frame: FrameType, order: Any, /, *args: Any, **kwargs: Any) -> None:
        self._splits.split(frame, kwargs.get("generator"), order)

    def started_in_process(self, frame: FrameType, _: None, iterator: Any, loader: Any) -> None:
        self._splits.record_if_ranked()
        self._orders.starting(iterator, loader, frame)
        self._worker_rng.started_in_process(loader, names.fetcher_of(iterator), frame)

    def starting(self, frame: FrameType, iterator: object, loader: object) -> None:
        self._splits.record_if_ranked()
        self._begin_pass(iterator)
        self._starting.epoch = self._worker_rng.starting_workers(loader, frame)

    def started(self, frame: FrameType, _: None, iterator: Any, loader: object) -> None:
        if epoch := self._starting.epoch:
            seed = names.base_seed(iterator)
            self._worker_rng.workers_started(loader, epoch, seed, vars(iterator)[_PASS], frame)

    def restarting(self, frame: Any, iterator: Any, loader: Any, first_iter: bool = False) -> None:
        self._orders.starting(iterator, loader, frame)
        if not first_iter:
            self.stopping(frame, iterator)
            self._begin_pass(iterator)

    def leave_start(self) -> None:
        self._starting.current = None
        self._worker_rng.clear_worker_message()

    def stopping(self, frame: FrameType, iterator: object) -> None:
        if current := vars(iterator).get(_PASS):
            current.end(iterator)

    def fetcher_made(self, frame: FrameType, fetcher: object, /, *a: Any, **k: Any) -> None:
        self._worker_rng.fetcher_made(fetcher)

    def group_added(self, frame: FrameType, _: None, made: object, /, *a: Any, **k: Any) -> None:
        self._updates.group_added(made)

    def before_cell(self, info: object) -> None:
        """A cell that is run again is no further epoch."""
        self._orders.forget()
        self._samplers.forget()
        self._worker_rng.forget()

    def close(self) -> None:
        self._orders.close()
        self._splits.record_if_ranked()
        self._samplers.close()

    def _begin_pass(self, iterator: object) -> None:
        self._starting.current = vars(iterator)[_PASS] = WorkerPass(iterator)

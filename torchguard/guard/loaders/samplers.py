"""Judges torch's own samplers by their attributes: `missing-generator`, `missing-set-epoch`.

A DistributedSampler's order follows from its epoch and seed, so this needs no DataLoader and no
model. Wrapped, remade and home-made samplers show only in their order: see `repeated_orders`.
"""

import weakref
from dataclasses import dataclass, field
from functools import partial
from operator import length_hint
from types import FrameType

import torch
from torch.utils.data import DistributedSampler

from torchguard.guard.attribution.live_objects import own_attributes
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.guard.judges.trials import Moment
from torchguard.guard.loaders.creation_sites import CreationSite, CreationSites, WeakIdDict
from torchguard.guard.loaders.epoch_progress import WorkerPass, route
from torchguard.guard.loaders.repeated_orders import OrderJudge
from torchguard.guard.policy import Policy
from torchguard.model.findings import Advice
from torchguard.model.rules import advice
from torchguard.model.rules.waivers import waived_rules
from torchguard.process.unpatched import os

_ROUTES_KEPT = 8


@dataclass
class _Order:
    """One iteration of a DistributedSampler."""

    indices: object
    size: int
    route: int
    workers: WorkerPass | None

    def is_complete(self) -> bool:
        return self.workers.progress()[1] if self.workers else length_hint(self.indices) == 0

    def is_more_than_a_peek(self, batch_size: int) -> bool:
        if self.workers:
            return self.workers.progress()[0] > 1 or self.is_complete()
        return self.size - length_hint(self.indices) > batch_size or self.is_complete()


@dataclass
class _Epoch:
    """What a sampler has done since its epoch or seed last changed."""

    made: CreationSite
    number: int
    settings: tuple[object, ...]
    is_managed: bool = False
    """The program does set this sampler's epoch, so a second pass from elsewhere is meant."""
    latest: _Order | None = None
    moment: Moment | None = None
    complete_passes: int = 0
    routes: list[int] = field(default_factory=list)
    pid: int = field(default_factory=os.getpid)
    """A forked worker has a copy of this, and must not judge it."""

    def start_over(self) -> None:
        self.latest, self.complete_passes, self.routes = None, 0, []


class SamplerJudge:
    def __init__(
        self, policy: Policy, seeds: SeedJudge, creations: CreationSites, orders: OrderJudge
    ) -> None:
        self._orders = orders
        self._policy, self._seeds, self._creations = policy, seeds, creations
        self._epochs: WeakIdDict[_Epoch] = WeakIdDict()
        self._managed: WeakIdDict[bool] = WeakIdDict()
        self._batch_sizes: WeakIdDict[int] = WeakIdDict()

    def loader_made(self, loader: object) -> None:
        fields = own_attributes(loader)
        batches = own_attributes(fields.get("batch_sampler")) or fields
        sampler, size = batches.get("sampler"), batches.get("batch_size")
        if DistributedSampler in type(sampler).__mro__ and type(size) is int:
            self._batch_sizes.put(sampler, size)

    def shuffling(self, sampler: object, frame: FrameType) -> None:
        # Judged at the draw, since a loader may well be made before the seed is set.
        if (
            own_attributes(sampler).get("generator", False) is None
            and not self._seeds.cpu_is_seeded()
        ):
            made = self._creations.of(sampler, frame)
            if made:
                words = partial(advice.missing_generator, made.name)
                made.report(self._policy, "missing-generator", words)

    def epoch_set(self, sampler: object) -> None:
        self._managed.put(sampler, True)
        if epoch := self._epochs.get(sampler):
            epoch.is_managed = True

    def distributing(
        self, sampler: object, indices: object, workers: WorkerPass | None, frame: FrameType
    ) -> None:
        fields = own_attributes(sampler)
        settings = tuple(fields.get(name) for name in ("epoch", "seed", "rank", "total_size"))
        # A subclass that iterates in its own way may shuffle again, and evaluation needs no order.
        if not (
            fields.get("shuffle") is True
            and all(type(setting) is int for setting in settings)
            and type(sampler).__iter__ is DistributedSampler.__iter__  # type: ignore[attr-defined]
            and torch.is_grad_enabled()
            and (made := self._creations.of(sampler, frame))
        ):
            return
        if self._orders.only_evaluates(sampler):
            if evaluated := self._epochs.get(sampler):
                evaluated.latest = None
            return
        if "missing-set-epoch" in waived_rules():
            made.waives(self._policy, "missing-set-epoch")
            return
        settings += (id(fields.get("dataset")),)
        order = _Order(indices, length_hint(indices), route(frame), workers)
        epoch = self._epochs.get(sampler)
        if epoch is None:
            epoch = self._epochs.put(sampler, _Epoch(made, fields["epoch"], settings))
            weakref.finalize(sampler, self._finish, epoch).atexit = False
        epoch.is_managed = bool(self._managed.get(sampler))
        latest = epoch.latest
        # With workers, torch asks for the order twice as it starts one pass.
        is_new_pass = not (latest and workers and latest.workers is workers)
        if is_new_pass:
            epoch.moment = self._seeds.reseeds.models.now(epoch.moment)
        if epoch.settings != settings:
            epoch.number, epoch.settings, epoch.complete_passes = fields["epoch"], settings, 0
            epoch.is_managed = self._managed.put(sampler, True)
            epoch.routes.clear()
        elif epoch.moment and epoch.moment.begins_trial:
            epoch.start_over()
        elif latest and is_new_pass:
            if latest.is_more_than_a_peek(self._batch_sizes.get(sampler) or 1):
                epoch.routes = [*epoch.routes[-_ROUTES_KEPT:], latest.route]
            if order.route in epoch.routes:
                self._report(epoch)
            else:
                self._settle(epoch)
        epoch.latest = order

    def forget(self) -> None:
        for _, epoch in self._epochs.items():
            self._finish(epoch)
            epoch.start_over()

    def close(self) -> None:
        for _, epoch in self._epochs.items():
            self._finish(epoch)

    def _finish(self, epoch: _Epoch) -> None:
        with self._policy.recorder.surviving_faults:
            if os.getpid() == epoch.pid:
                self._settle(epoch)

    def _settle(self, epoch: _Epoch) -> None:
        """Outside a loop, only the end of a pass tells whether it was an epoch or a peek."""
        latest, epoch.latest = epoch.latest, None
        if latest and latest.is_complete() and not epoch.is_managed:
            epoch.complete_passes += 1
            if epoch.complete_passes > 1:
                self._report(epoch)

    def _report(self, epoch: _Epoch) -> None:
        epoch.complete_passes = 0
        if epoch.made.author.is_under_test:
            return  # A test may well check that the order repeats.
        words = Advice(
            f"This DistributedSampler is iterated again at epoch {epoch.number},"
            " so the order repeats",
            "Call sampler.set_epoch(epoch) before each epoch, or pass shuffle=False",
        )
        epoch.made.report(self._policy, "missing-set-epoch", lambda: words)

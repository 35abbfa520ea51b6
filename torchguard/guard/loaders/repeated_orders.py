"""Finds a DataLoader that gives the same shuffled order in two epochs, whatever its sampler.

It reports `missing-set-epoch` if the sampler has a `set_epoch`, and else `duplicate-stream`.
"""

import weakref
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import factorial
from types import FrameType

import torch
from torch.utils.data import BatchSampler

from torchguard.guard.attribution.live_objects import own_attributes
from torchguard.guard.loaders.creation_sites import CreationSite, CreationSites, WeakIdDict
from torchguard.guard.loaders.dataset_digest import sample_digest
from torchguard.guard.loaders.epoch_progress import route
from torchguard.guard.loaders.order_watch import OrderWatch
from torchguard.guard.loaders.sampler_kinds import epochs_of, has_epochs, samplers_of, shuffler_in
from torchguard.guard.loaders.weight_updates import WeightUpdates, changed
from torchguard.guard.policy import Policy
from torchguard.model.findings import Advice, Place
from torchguard.model.rules.waivers import waived_rules

_PASSES_A_LOOP = 6
_PASSES_A_LINE = 24
_ODDS = factorial(8)
"""Against an order repeating by chance. A short one must repeat more than once."""

_EPOCH_IGNORED = Advice(
    "This sampler is told a new epoch, and gives the same shuffled order",
    "Make set_epoch pass the epoch on to the sampler that shuffles, and add it to that one's seed",
)
_EPOCH_NOT_SET = Advice(
    "This sampler is at the same epoch in each pass of the training, so the order repeats",
    "Call sampler.set_epoch(epoch) before each epoch, also on a sampler that is made anew",
)
_REWOUND = Advice(
    "Each epoch of this loader has the same shuffled order, since its generator starts alike",
    "Make and seed the generator once, before the loop over epochs, or add the epoch to its seed",
)


@dataclass
class _Shuffle:
    """One pass over a loader that shuffles."""

    made: CreationSite
    shuffler: "weakref.ref[object]"
    has_epochs: bool
    epochs: list[int]
    data: str
    dataset: "weakref.ref[object] | None"
    moves_whole_batches: bool
    earlier: list["_Shuffle"]
    repeats: int = 0
    watch: OrderWatch = field(init=False)

    def has_data_of(self, other: "_Shuffle") -> bool:
        return self.data == other.data or (bool(self.dataset) and self.dataset is other.dataset)

    def continues(self, other: "_Shuffle") -> bool:
        """Whether it is a later epoch of the same training, and no new trial."""
        now, then = self.watch, other.watch
        between = changed(then.at_end or now.at_start, now.at_start)
        if self.epochs != other.epochs:
            return bool(now.trained & then.trained) or not (now.trained or between)
        # Weights that were loaded or drawn again in between begin a new trial.
        return bool(now.trained & then.trained) and not between


class OrderJudge:
    def __init__(self, policy: Policy, updates: WeightUpdates, creations: CreationSites) -> None:
        self._policy, self._updates, self._creations = policy, updates, creations
        self._loops: dict[tuple[Place, int], list[_Shuffle]] = {}
        self._watched: Counter[Place] = Counter()
        self._latest: WeakIdDict[OrderWatch] = WeakIdDict()
        self._evaluates: WeakIdDict[bool] = WeakIdDict()

    def starting(self, iterator: object, loader: object, frame: FrameType) -> None:
        # Persistent workers keep their iterator, and a loop that broke off has not ended its pass.
        if unfinished := self._latest.get(iterator):
            unfinished.end()
        made = self._creations.of(loader, frame) if torch.is_grad_enabled() else None
        if not made or self._watched[made.place] >= _PASSES_A_LINE or made.author.is_under_test:
            return
        self._watched[made.place] += 1
        samplers = samplers_of(loader)
        if (shuffler := shuffler_in(samplers)) is None:
            return
        loop = self._loops.setdefault((made.place, route(frame)), [])
        if len(loop) >= _PASSES_A_LOOP:
            return
        fields, dataset = own_attributes(loader), None
        try:
            reference = weakref.ref(shuffler)
        except TypeError:
            return
        with suppress(TypeError):
            dataset = weakref.ref(fields.get("dataset"))
        if has_epochs(shuffler):
            made = self._creations.known(shuffler) or made
        current = _Shuffle(
            replace(made, allowed=made.allowed | waived_rules()),
            reference,
            has_epochs(shuffler),
            epochs_of(samplers),
            sample_digest(fields.get("dataset")),
            dataset,
            fields.get("batch_sampler") is not None and type(samplers[0]) is not BatchSampler,
            loop.copy(),
        )
        barrier = self._policy.recorder.surviving_faults
        current.watch = OrderWatch(iterator, self._updates, barrier, lambda: self._judge(current))
        self._latest.put(iterator, current.watch)
        loop.append(current)

    def only_evaluates(self, sampler: object) -> bool:
        return bool(self._evaluates.get(sampler))

    def close(self) -> None:
        for loop in list(self._loops.values()):
            for shuffle in loop:
                shuffle.watch.end()

    def forget(self) -> None:
        self._loops = {}
        self._watched.clear()

    def _judge(self, current: _Shuffle) -> None:
        watch = current.watch
        if watch.taken > 1 and (shuffler := current.shuffler()) is not None:
            so_far = self._evaluates.get(shuffler) is not False
            self._evaluates.put(shuffler, so_far and watch.is_evaluation())
        alike = [s for s in current.earlier if _is_epoch(s.watch) and current.has_data_of(s)]
        if not (_is_epoch(watch) and alike and current.continues(previous := alike[-1])):
            return
        common = min(len(watch.batches), len(previous.watch.batches))
        items = watch.items[: len(previous.watch.items)]
        if watch.batches[:common] != previous.watch.batches[:common] or items == sorted(items):
            return
        current.repeats = previous.repeats + 1
        moved = watch.batches[:common] if current.moves_whole_batches else items
        if factorial(len(set(moved))) ** current.repeats < _ODDS:
            return
        if current.epochs != previous.epochs:
            current.made.report(self._policy, "missing-set-epoch", lambda: _EPOCH_IGNORED)
        elif current.has_epochs:
            current.made.report(self._policy, "missing-set-epoch", lambda: _EPOCH_NOT_SET)
        else:
            current.made.report(self._policy, "duplicate-stream", lambda: _REWOUND)


def _is_epoch(watch: OrderWatch) -> bool:
    return watch.taken > 1 and not watch.is_evaluation()

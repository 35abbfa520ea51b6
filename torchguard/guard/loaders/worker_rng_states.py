"""Records the RNG states that a DataLoader's workers start from, for `duplicate-stream`.

It picks the epochs to watch. The report compares the workers.
"""

import threading
import weakref
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch.utils import data

from torchguard.guard.attribution.live_objects import own_attributes
from torchguard.guard.judges.trials import Models
from torchguard.guard.loaders.creation_sites import CreationSite, CreationSites
from torchguard.guard.loaders.epoch_progress import WorkerPass, route
from torchguard.guard.loaders.first_batches import FetchWatch
from torchguard.guard.loaders.tracked_generators import track_global
from torchguard.guard.policy import Policy
from torchguard.guard.recording.recorder import Tallied
from torchguard.model import record
from torchguard.model.findings import Place
from torchguard.process.unpatched import os
from torchguard.torch_state.private import loaders as private
from torchguard.torch_state.ranks import peer_rank, remember_worker

_EPOCHS_A_DATASET = 4
_EPOCHS_A_LINE = 12
"""Later epochs are not watched, which bounds both the record and the cost."""
_MESSAGE = "torchguard-epoch-"


@dataclass(frozen=True)
class _Start:
    seed: int | None
    route: int
    global_state: str


@dataclass
class _WatchedEpochs:
    """The watched epochs over one dataset, by the loaders of one line."""

    series: str = ""
    starts: list[_Start] = field(default_factory=list)

    def is_rerun(self, start: _Start, may_be_stuck: bool) -> bool:
        """A seed that comes again is meant, unless a training loop is stuck on it."""
        last = [*self.starts[-2:], start]
        is_stuck = (
            len({(each.seed, each.route) for each in last}) == 1
            and len({each.global_state for each in last}) == 3
        )
        return any(each.seed == start.seed for each in self.starts) and not (
            is_stuck and may_be_stuck
        )


class WorkerRngJudge:
    def __init__(self, policy: Policy, models: Models, creations: CreationSites) -> None:
        self._policy, self._models = policy, models
        self._creations = creations
        self._histories: dict[tuple[Place, int], _WatchedEpochs] = {}
        self._watched: Counter[Place] = Counter()
        self._some_loader_shuffles = False

    def forget(self) -> None:
        self._histories.clear()

    def loader_made(self, loader: object) -> None:
        self._some_loader_shuffles |= _shuffles(loader)

    def starting_workers(self, loader: object, frame: FrameType) -> str | None:
        """If this epoch is to be watched, tell the workers that start now, and return its name."""
        made = self._creation_if_watched(loader, frame)
        if made is None:
            return None
        epoch = os.urandom(8).hex()
        fields = own_attributes(loader)
        # torch's own seeds differ, unless the generator that it takes them from is rewound.
        with_globals = fields.get("worker_init_fn") is not None or (
            fields.get("generator") is not None and len(self._history(made, loader).starts) > 0
        )
        private.inherited_settings()[_message_key()] = epoch, with_globals
        return epoch

    def clear_worker_message(self) -> None:
        private.inherited_settings().pop(_message_key(), None)

    def workers_started(
        self, loader: object, epoch: str, seed: int, current: WorkerPass, frame: FrameType
    ) -> None:
        if made := self._creations.of(loader, frame):
            entry = self._record(made, loader, epoch, seed, frame)
            current.if_peek = partial(self._policy.recorder.mark_undone, entry)

    def started_in_process(self, loader: object, fetcher: Any, frame: FrameType) -> None:
        """Without workers a generator carries on from epoch to epoch: only ranks can share it."""
        if peer_rank() is None or data.get_worker_info() is not None:
            return
        if made := self._creation_if_watched(loader, frame):
            epoch = os.urandom(8).hex()
            self._record(made, loader, epoch, None, frame)
            fetcher.fetch = FetchWatch(self._policy.recorder, fetcher, epoch, None, False)

    def fetcher_made(self, fetcher: Any) -> None:
        worker = data.get_worker_info()
        if worker is None or fetcher.dataset is not worker.dataset:
            return
        remember_worker(worker.id)
        settings = private.inherited_settings()
        messages = [settings.pop(key) for key in list(settings) if key.startswith(_MESSAGE)]
        # With two, threads were starting loaders at once, and either could be this worker's.
        if len(messages) == 1:
            epoch, with_globals = messages[0]
            fetcher.fetch = FetchWatch(
                self._policy.recorder, fetcher, epoch, worker.id, with_globals
            )

    def _creation_if_watched(self, loader: object, frame: FrameType) -> CreationSite | None:
        # Evaluation is often meant to repeat.
        made = self._creations.of(loader, frame) if torch.is_grad_enabled() else None
        if (
            made is None
            or self._watched[made.place] >= _EPOCHS_A_LINE
            or len(self._history(made, loader).starts) >= _EPOCHS_A_DATASET
            or made.waives(self._policy, "duplicate-stream")
        ):
            return None
        return made

    def _history(self, made: CreationSite, loader: object) -> _WatchedEpochs:
        key = made.place, id(own_attributes(loader).get("dataset"))
        return self._histories.get(key) or _WatchedEpochs()

    def _record(
        self, made: CreationSite, loader: object, epoch: str, seed: int | None, frame: FrameType
    ) -> Tallied:
        fields, shuffles = own_attributes(loader), _shuffles(loader)
        history = self._history(made, loader)
        key = made.place, id(fields.get("dataset"))
        start = _Start(seed, route(frame), next(iter(track_global().values())).mark())
        # Where there is a model, `OrderJudge` can tell an epoch from a trial and needs no guess.
        if not history.series or history.is_rerun(start, shuffles and not self._models.updates()):
            history.series = epoch
        history.starts.append(start)
        self._watched[made.place] += 1
        if key not in self._histories:
            self._histories[key] = history
            with suppress(TypeError):  # The next dataset may get the same id.
                weakref.finalize(fields.get("dataset"), self._histories.pop, key, None)

        def describe(id: int) -> record.Epoch:
            return {
                "event": "epoch",
                **made.located(id),
                "epoch": epoch,
                "series": history.series,
                "seed": seed,
                "seeds_workers": fields.get("worker_init_fn") is not None,
                "trains": shuffles or not self._some_loader_shuffles,
            }

        return self._policy.recorder.count(("epoch", epoch), describe)


def _message_key() -> str:
    return f"{_MESSAGE}{threading.get_ident()}"


def _shuffles(loader: object) -> bool:
    fields = own_attributes(loader)
    sampler = own_attributes(fields.get("batch_sampler")).get("sampler", fields.get("sampler"))
    kinds = type(sampler).__mro__
    if data.DistributedSampler in kinds:
        return own_attributes(sampler).get("shuffle") is True
    return any(
        kind in kinds
        for kind in (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
    )

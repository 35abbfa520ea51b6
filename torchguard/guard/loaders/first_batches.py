"""Records which generators a dataset draws from in the first batches of an epoch."""

import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch.utils.data import IterableDataset

from torchguard.guard.loaders.tracked_generators import (
    GeneratorUse,
    TrackedGenerator,
    track_global,
    track_held,
)
from torchguard.guard.recording.recorder import Recorder, Tallied
from torchguard.model import record
from torchguard.process.unpatched import time
from torchguard.torch_state.fingerprints import digest

_WATCHED_BATCHES = 8


@dataclass
class _Watched:
    generator: TrackedGenerator
    held: bool
    start: str
    entry: Tallied | None = None


class FetchWatch:
    """Replaces one fetcher's `fetch`, and unhooks itself once it has seen enough."""

    def __init__(
        self, recorder: Recorder, fetcher: Any, epoch: str, worker: int | None, with_globals: bool
    ) -> None:
        self._recorder = recorder
        self._fetcher = weakref.ref(fetcher)
        self._epoch, self._worker, self._with_globals = epoch, worker, with_globals
        # Workers of an iterable dataset rightly share the shuffle that comes before its sharding,
        # so there the first batch does not count, and every later one must draw.
        self._is_iterable = IterableDataset in type(fetcher.dataset).__mro__
        self._watched: dict[str, _Watched] = {}
        self._items = ""
        self._batches = 0

    def __call__(self, indices: object) -> Any:
        fetcher: Any = self._fetcher()
        self._batches += 1
        if self._batches == 1 + self._is_iterable:
            with self._recorder.surviving_faults:
                self._begin(fetcher, indices)
        batch = type(fetcher).fetch(fetcher, indices)
        with self._recorder.surviving_faults:
            if self._batches > self._is_iterable:
                if self._batches >= _WATCHED_BATCHES or not self._watched:
                    vars(fetcher).pop("fetch", None)
                self._look()
        return batch

    def _begin(self, fetcher: Any, indices: Any) -> None:
        held = track_held({"dataset": fetcher.dataset, "collate_fn": fetcher.collate_fn})
        for name, generator in (held | (track_global() if self._with_globals else {})).items():
            self._watched[name] = _Watched(generator, name in held, generator.mark())
        listed = indices if type(indices) is list else [indices]
        if all(type(index) is int for index in listed):
            self._items = digest(listed)

    def _look(self) -> None:
        for name, watched in list(self._watched.items()):
            use = watched.generator.use_since_mark()
            if use is GeneratorUse.RESEEDED or (use is GeneratorUse.NONE and self._is_iterable):
                del self._watched[name]
                if watched.entry:
                    self._recorder.mark_undone(watched.entry)
            elif use is GeneratorUse.DRAWN and watched.entry is None:
                describe = partial(self._describe, name, watched)
                watched.entry = self._recorder.count(("stream", self._epoch, name), describe)

    def _describe(self, name: str, watched: _Watched, id: int) -> record.Drawn:
        return {
            "event": "stream",
            "id": id,
            "time": time.time(),
            "epoch": self._epoch,
            "worker": self._worker,
            "generator": name,
            "held": watched.held,
            "state": watched.start,
            "items": self._items,
        }

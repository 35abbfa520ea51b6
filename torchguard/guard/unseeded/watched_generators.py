"""A generator that started from entropy: whether it was drawn from, or seeded, since."""

import sys
from dataclasses import dataclass, field
from typing import Any

from torchguard.guard.loaders.creation_sites import CreationSite
from torchguard.guard.loaders.tracked_generators import GeneratorUse, TrackedGenerator, track
from torchguard.guard.unseeded.entropy import sequence_of


@dataclass
class WatchedGenerator:
    """It is cleared for good once its state no longer follows from the one that it began with."""

    generator: Any
    sequence: Any = None
    """numpy's SeedSequence. Without a generator, none that it feeds has been found yet."""
    made: CreationSite | None = None
    was_drawn: bool = False
    is_cleared: bool = False
    _tracker: TrackedGenerator | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.sequence is None:
            self._tracker = track(self.generator)
            self.is_cleared = self._tracker is None
            if self._tracker:
                self._tracker.mark()

    @property
    def is_in_use(self) -> bool:
        # Its references here are this object's, the tracker's and the argument's.
        return sys.getrefcount(self.generator) > 3

    def has_moved(self) -> bool:
        """Whether it was drawn from since the last look."""
        if self.is_cleared or self.generator is None:
            return False
        if self.sequence is not None and not self._follows_sequence():
            self.is_cleared = True
            return False
        move = self._tracker.use_since_mark() if self._tracker else GeneratorUse.RESEEDED
        self.is_cleared = move is GeneratorUse.RESEEDED
        self.was_drawn |= move is GeneratorUse.DRAWN
        return move is GeneratorUse.DRAWN

    def _follows_sequence(self) -> bool:
        kind = type(self.generator)
        if sequence_of(self.generator) is not self.sequence or not track(self.generator):
            return False
        if self._tracker is None and (tracker := track(kind(self.sequence))):
            tracker.mark()  # An equal generator's state, which is the one that it began with.
            tracker.generator, self._tracker = self.generator, tracker
        return True

"""Generators that started from entropy, and what has become of them since."""

import sys
from dataclasses import dataclass, field
from typing import Any

from torchguard.guard.loaders.creation_sites import CreationSite
from torchguard.guard.loaders.tracked_generators import GeneratorUse, TrackedGenerator, track
from torchguard.guard.unseeded.entropy import sequence_of


@dataclass
class Suspect:
    """It is cleared for good once its state no longer follows from the one that it began with."""

    generator: Any
    sequence: Any = None
    """numpy's SeedSequence. Without a generator, none that it feeds has been found yet."""
    made: CreationSite | None = None
    was_drawn: bool = False
    is_cleared: bool = False
    _stream: TrackedGenerator | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.sequence is None:
            self._stream = track(self.generator)
            self.is_cleared = self._stream is None
            if self._stream:
                self._stream.mark()

    @property
    def is_in_use(self) -> bool:
        # Its references here are this object's, the stream's and the argument's.
        return sys.getrefcount(self.generator) > 3

    def has_moved(self) -> bool:
        """Whether it was drawn from since the last look."""
        if self.is_cleared or self.generator is None:
            return False
        if self.sequence is not None and not self._follows_sequence():
            self.is_cleared = True
            return False
        move = self._stream.use_since_mark() if self._stream else GeneratorUse.RESEEDED
        self.is_cleared = move is GeneratorUse.RESEEDED
        self.was_drawn |= move is GeneratorUse.DRAWN
        return move is GeneratorUse.DRAWN

    def _follows_sequence(self) -> bool:
        kind = type(self.generator)
        if sequence_of(self.generator) is not self.sequence or not track(self.generator):
            return False
        if self._stream is None and (stream := track(kind(self.sequence))):
            stream.mark()  # A twin's state, which is the one that it began with.
            stream.generator, self._stream = self.generator, stream
        return True

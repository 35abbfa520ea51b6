"""How far the program went through a loader with workers, which read ahead of it."""

import weakref
from collections.abc import Callable
from types import FrameType

from torchguard.guard.attribution.call_sites import site_of
from torchguard.guard.attribution.frames import program_frames
from torchguard.torch_state.private import loaders as private


class WorkerPass:
    def __init__(self, iterator: object) -> None:
        self.if_peek: Callable[[], None] | None = None
        self._iterator: weakref.ref[object] | None = weakref.ref(iterator)
        self._progress = (0, False)

    def progress(self) -> tuple[int, bool]:
        """The batches taken so far, and whether that is all of them."""
        iterator = self._iterator() if self._iterator else None
        return self._progress if iterator is None else private.progress(iterator)

    def end(self, iterator: object) -> None:
        if self._iterator is not None:
            self._iterator = None
            batches, is_complete = self._progress = private.progress(iterator)
            if self.if_peek and batches <= 1 and not is_complete:
                self.if_peek()


def route(frame: FrameType) -> int:
    """Equal each time round a loop, and different for a second call from elsewhere."""
    return hash(tuple((id(f.f_code), site_of(f).span) for f in program_frames(frame)))

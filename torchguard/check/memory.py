"""Runs the garbage collector by hand: left alone, it scans the waiting trees again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from torchguard.model.gc_pause import collector_paused

_WORTH_HIDING = 20_000
"""Fewer new objects than this are left for the next collection."""


@contextmanager
def collecting_by_hand() -> Iterator[None]:
    with collector_paused():
        # What an earlier run hid is garbage by now. After the last run, freeing it would only
        # delay the end of the process.
        if gc.get_freeze_count():
            gc.unfreeze()
            gc.collect()
        yield


def keep_recent() -> None:
    """What was just made will stay, so no collection need scan it."""
    if gc.get_count()[0] > _WORTH_HIDING:
        gc.freeze()


def drop_recent() -> None:
    gc.collect(0)

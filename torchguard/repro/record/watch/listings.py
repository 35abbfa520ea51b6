"""Records the order in which the file system lists each folder."""

import os  # noqa: TID251  # The program's own is the one to watch.
import sys
from contextlib import suppress
from typing import Any

from torchguard.guard.faults import FaultBarrier
from torchguard.repro.protocol.watch import Tag
from torchguard.repro.record.replaced_functions import replace_function
from torchguard.repro.record.watch.log import WatchLog
from torchguard.repro.record.watch.values import plain_digest


def watch_listings(log: WatchLog, barrier: FaultBarrier) -> None:
    """`glob`, `walk` and `iterdir` all end in one of two functions, which give the same order."""
    list_folder = os.listdir

    def replace(name: str) -> None:
        original = getattr(os, name)

        def listing(*args: Any, **kwargs: Any) -> object:
            with barrier, suppress(OSError, TypeError):
                names = list_folder(*args, **kwargs)
                members, order = (plain_digest(ascii(n))[1:] for n in (sorted(names), names))
                digest = f"{Tag.SET}{members}:{order}"
                log.add("listing", name, log.site(sys._getframe(2)), {}, {"0": digest})
            return original(*args, **kwargs)

        replace_function(os, name, listing)

    replace("listdir")
    replace("scandir")

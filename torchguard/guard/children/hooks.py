"""Where Python and torch start processes. The guard's private names for that are all here."""

import multiprocessing.util
import sys
from collections.abc import Callable
from functools import wraps
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from torchguard.guard.faults import FaultBarrier
from torchguard.guard.inheritance import Inheritance
from torchguard.process import handover


def on_spawn(barrier: FaultBarrier, hand_down: Callable[[], Inheritance]) -> None:
    def pack() -> str | None:
        with barrier:
            return hand_down().to_text()
        return None

    handover.on_spawn("torchguard.guard.boot", pack)


def around_process(
    barrier: FaultBarrier, begin: Callable[[BaseProcess], None], end: Callable[[], None]
) -> None:
    """In each child of multiprocessing, which may end without running `atexit`."""
    original = BaseProcess._bootstrap  # type: ignore[attr-defined]

    @wraps(original)
    def bootstrap(process: BaseProcess, *args: Any, **kwargs: Any) -> Any:
        with barrier:
            begin(process)
        try:
            return original(process, *args, **kwargs)
        finally:
            with barrier:
                end()

    BaseProcess._bootstrap = bootstrap  # type: ignore[attr-defined]


def on_exit_status(barrier: FaultBarrier, learn: Callable[[int], None]) -> None:
    """multiprocessing catches the exception that ends a child, so that Python does not keep it."""
    original = BaseProcess._bootstrap  # type: ignore[attr-defined]

    @wraps(original)
    def bootstrap(*args: Any, **kwargs: Any) -> Any:
        status = original(*args, **kwargs)
        with barrier:
            learn(status)
        return status

    BaseProcess._bootstrap = bootstrap  # type: ignore[attr-defined]


def at_process_end(end: Callable[[], None]) -> None:
    multiprocessing.util.Finalize(None, end, exitpriority=-sys.maxsize)


def is_importing_main() -> bool:
    """Whether a spawned child or a fork server is repeating the top of its parent's script."""
    return getattr(multiprocessing.current_process(), "_inheriting", False)


def target_module(process: BaseProcess) -> str:
    return str(getattr(getattr(process, "_target", None), "__module__", ""))


def on_messages(barrier: FaultBarrier, wants_more: Callable[[object], bool]) -> None:
    """Show each object that comes through a queue or pipe, as a pool's tasks do."""
    original = ForkingPickler.loads

    def loads(*args: Any, **kwargs: Any) -> Any:
        message = original(*args, **kwargs)
        with barrier:
            if not wants_more(message):
                ForkingPickler.loads = staticmethod(original)
        return message

    ForkingPickler.loads = staticmethod(loads)


def on_joining_ranks(barrier: FaultBarrier, learn: Callable[[int], None]) -> None:
    """Under ``mp.spawn`` no variable tells the rank."""
    if not torch.distributed.is_available():
        return
    c10d = torch.distributed.distributed_c10d

    def look_at(group: Any) -> None:
        with barrier:
            if group is not None and group.size() > 1:
                learn(group.rank())

    look_at(c10d.GroupMember.WORLD)
    if original := getattr(c10d, "_update_default_pg", None):

        @wraps(original)
        def update(*args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            look_at(c10d.GroupMember.WORLD)

        c10d._update_default_pg = update

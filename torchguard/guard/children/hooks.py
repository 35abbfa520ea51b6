"""Where Python and torch start processes. The private names that this takes are all here."""

import multiprocessing.spawn
import multiprocessing.util
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from torchguard.guard import VARIABLE
from torchguard.guard.faults import FaultBarrier
from torchguard.guard.inheritance import Inheritance
from torchguard.model.unpatched import os

_ENV_POSITION = 7
"""Of `env` among the arguments of ``Popen._execute_child``, counting `self`."""

# It runs before the child has its parent's sys.path, and must not fail the child.
_ARRIVAL = """
import sys
own, sys.path = sys.path, path
try:
    from torchguard.guard.boot import arrive
    arrive(text)
except Exception as error:
    print(f"torchguard: a spawned child is not guarded: {error}", file=sys.stderr)
finally:
    sys.path = own
"""


class _Passenger:
    """Unpickling it starts the guard, before the child imports the main module."""

    def __init__(self, text: str, path: list[str]) -> None:
        self._names = {"text": text, "path": path}

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_ARRIVAL, self._names)


def on_spawn(barrier: FaultBarrier, hand_down: Callable[[], Inheritance]) -> None:
    original = multiprocessing.spawn.get_preparation_data

    @wraps(original)
    def get_preparation_data(name: str) -> dict[str, Any]:
        data = original(name)
        with barrier:
            data["torchguard"] = _Passenger(hand_down().to_text(), list(data["sys_path"]))
        return data

    multiprocessing.spawn.get_preparation_data = get_preparation_data


def on_subprocess(barrier: FaultBarrier, hand_down: Callable[[], Inheritance]) -> None:
    """Bring the variable up to date. An environment that lacks it was meant to lack it."""
    original = subprocess.Popen._execute_child  # type: ignore[attr-defined]

    @wraps(original)
    def execute_child(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as undo:
            with barrier:
                given = args[_ENV_POSITION]
                if given is not None and VARIABLE in given:
                    env = {**given, VARIABLE: hand_down().to_text()}
                    args = (*args[:_ENV_POSITION], env, *args[_ENV_POSITION + 1 :])
                elif given is None and (before := os.environ.get(VARIABLE)):
                    # A copy of os.environ would lose what C code has set.
                    undo.callback(os.environ.__setitem__, VARIABLE, before)
                    hand_down().publish()
            return original(*args, **kwargs)

    subprocess.Popen._execute_child = execute_child  # type: ignore[attr-defined]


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


def at_process_end(end: Callable[[], None]) -> None:
    multiprocessing.util.Finalize(None, end, exitpriority=-sys.maxsize)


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

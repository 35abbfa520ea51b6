"""Finds paused generators, tasks and pending cleanups.

A child process looks only near its running frames: after a fork, touching an object copies the
page that it lies on.
"""

import multiprocessing
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import FrameType, ModuleType
from typing import Any

from torchguard.guard.attribution import live_objects
from torchguard.guard.attribution.frames import is_other_package, is_program_frame, qualified_name
from torchguard.guard.attribution.live_objects import is_a
from torchguard.guard.attribution.source.names import is_program_module
from torchguard.process.unpatched import os

_MAX_OBJECTS = 4000
_DEPTH = 4
_ITEMS = 32
_DECORATORS = frozenset(
    f"contextlib.{kind}ContextDecorator.__call__.<locals>.inner" for kind in ("", "Async")
)
_PID = os.getpid()


def find(tops: list[FrameType], package: str) -> tuple[list[FrameType], list[Any]]:
    """The program's paused frames, and other objects that will clean up later."""
    running = [frame for top in tops for frame in _stack(top)]
    frames: list[FrameType] = []
    pending = [
        live_objects.locals_of(f).get("self") for f in running if qualified_name(f) in _DECORATORS
    ]
    is_child = os.getpid() != _PID or multiprocessing.parent_process() is not None
    for value in _within_reach(running, package) if is_child else live_objects.all_paused():
        pending += live_objects.cleanups_of(value)
        if (frame := live_objects.frame_of(value)) and live_objects.is_paused(value):
            if is_program_frame(frame):
                frames.append(frame)
            else:
                pending.append(value)
    return [frame for frame in frames if frame not in running], pending


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _within_reach(running: list[FrameType], package: str) -> Iterator[Any]:
    """The values of the frames' variables, and what those hold, nearest first."""
    frames = list(filter(is_program_frame, running))
    own = [frame for frame in frames if not is_other_package(frame.f_globals, package)]
    modules = {id(frame.f_globals): frame.f_globals for frame in own}
    others = (frame for frame in frames if frame not in own)
    variables = (
        *map(live_objects.locals_of, own),
        *modules.values(),
        *map(live_objects.locals_of, others),
    )
    roots = [*_tasks(running), *(value for names in variables for value in list(names.values()))]
    seen = {id(value): value for value in roots}
    limit = len(seen) + _MAX_OBJECTS
    queue = deque((value, 0) for value in seen.values())
    while queue:
        value, depth = queue.popleft()
        yield value
        if frame := live_objects.frame_of(value):
            # However long a chain of awaits is, all of it is paused.
            queue.extendleft((inner, depth) for inner in live_objects.awaited_by(value))
            held = list(live_objects.locals_of(frame).values()) if is_program_frame(frame) else []
        else:
            held = _held_by(value, package) if depth < _DEPTH and len(seen) < limit else []
        for item in held:
            if id(item) not in seen:
                seen[id(item)] = item
                queue.append((item, depth + 1))


def _held_by(value: Any, package: str) -> list[Any]:
    if is_a(value, live_objects.CONTAINERS):
        return live_objects.contents(value, _ITEMS)
    names = live_objects.own_attributes(value)
    if is_a(value, ModuleType) and (
        is_other_package(names, package) or not is_program_module(value)
    ):
        return []
    return [
        item for name, item in list(islice(names.items(), 8 * _ITEMS)) if name != "__builtins__"
    ]


def _tasks(running: list[FrameType]) -> list[Any]:
    """The coroutines of the event loops that run on these stacks."""
    asyncio = sys.modules.get("asyncio")
    frames = (f for f in running if str(f.f_globals.get("__name__")).startswith("asyncio."))
    found: list[Any] = []
    if asyncio is not None and hasattr(asyncio, "all_tasks"):
        owners = [live_objects.locals_of(frame).get("self") for frame in frames]
        loops = [*owners, *(live_objects.attribute(owner, "_loop") for owner in owners)]
        with suppress(RuntimeError):
            loops.append(asyncio.get_running_loop())
        for loop in {id(x): x for x in loops if is_a(x, asyncio.AbstractEventLoop)}.values():
            found += (task.get_coro() for task in asyncio.all_tasks(loop))
    return found

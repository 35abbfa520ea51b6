"""Carries the API's choices into children that multiprocessing spawns. A fork needs no help.

A child takes them over when it imports torch. One that never does passes them on unopened.
"""

import multiprocessing.spawn
import pickle
import sys
from collections.abc import Callable
from functools import wraps
from multiprocessing.process import BaseProcess
from typing import Any, TypeAlias

from torchguard.process.torch_import import after_torch

Adoption: TypeAlias = Callable[[], None]
"""Makes one of the parent's choices in the child. It must pickle."""

# It runs before the child has its parent's sys.path, and must not fail the child.
_ARRIVAL = """
import importlib, sys
own, sys.path = sys.path, path
try:
    importlib.import_module(module).arrive(payload)
except Exception as error:
    print(f"torchguard: {module} does not reach a spawned child: {error}", file=sys.stderr)
finally:
    sys.path = own
"""

_sources: list[Callable[[], list[Adoption]]] = []
_received = b""
_is_opened = False


class _Call:
    """Unpickling it makes the call."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def on_spawn(module: str, pack: Callable[[], str | bytes | None]) -> None:
    """Give `module.arrive` in each child what is packed, if anything, before the main module runs.

    The module that asks last is served first.
    """
    original = multiprocessing.spawn.get_preparation_data

    @wraps(original)
    def get_preparation_data(name: str) -> dict[str, Any]:
        data = original(name)
        if not (payload := pack()):
            return data
        names = {"module": module, "payload": payload, "path": list(data["sys_path"])}
        # Named after this file, or the guard would take it for a line of the program.
        code = _Call(compile, _ARRIVAL, f"{__file__}:arrival", "exec")
        return {module: _Call(exec, code, names), **data}

    multiprocessing.spawn.get_preparation_data = get_preparation_data


def hand_down(source: Callable[[], list[Adoption]]) -> None:
    """`source` is asked whenever a child is spawned."""
    _sources.append(source)


def arrive(payload: bytes) -> None:
    global _received
    _received = payload
    after_torch(adopt)
    original = BaseProcess._bootstrap  # type: ignore[attr-defined]
    has_begun = False

    @wraps(original)
    def bootstrap(*args: Any, **kwargs: Any) -> Any:
        nonlocal has_begun
        # Again, since importing the main module may have repeated calls that were long overruled.
        # Not in this child's own forks, which keep what it has chosen since.
        if _is_opened and not has_begun:
            adopt()
        has_begun = True
        return original(*args, **kwargs)

    BaseProcess._bootstrap = bootstrap  # type: ignore[attr-defined]


def adopt() -> None:
    """Take over the parent's choices, if there are any. It imports torch."""
    global _is_opened
    if not _received:
        return
    _is_opened = True
    try:
        for adoption in pickle.loads(_received):
            adoption()
    except Exception as error:  # It would fail the child's `import torch`.
        print(
            f"torchguard: a child cannot take over its parent's settings: {error}", file=sys.stderr
        )


def _pack() -> bytes:
    if _received and not _is_opened:
        return _received
    adoptions = [adoption for source in _sources for adoption in source()]
    return pickle.dumps(adoptions) if adoptions else b""


on_spawn(__name__, _pack)

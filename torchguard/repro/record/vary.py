"""Makes this process see what it might on another machine."""

import os  # noqa: TID251  # The program's own is the one to change.
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, Self

from torchguard.process.torch_import import after_torch
from torchguard.repro.record.replaced_functions import replace_function

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def install(variations: Collection[str]) -> None:
    """As Python starts, so that `from os import listdir` gets ours."""
    if "listing" in variations:
        _replace("listdir", lambda names: names[::-1])
        _replace("scandir", _ReversedEntries)
    if "threads" in variations:
        given = _thread_variables()
        # A program that sets them itself has the same count on every machine.
        after_torch(lambda: _change_threads() if _thread_variables() == given else None)


def _replace(name: str, reverse: Callable[[Any], object]) -> None:
    original = getattr(os, name)
    replace_function(os, name, lambda *args, **kwargs: reverse(original(*args, **kwargs)))


class _ReversedEntries(Iterator["os.DirEntry[Any]"]):
    def __init__(self, entries: Any) -> None:
        with entries:
            self._left: list[os.DirEntry[Any]] = list(entries)

    def __next__(self) -> "os.DirEntry[Any]":
        if not self._left:
            raise StopIteration
        return self._left.pop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._left.clear()


def _thread_variables() -> list[str | None]:
    return list(map(os.environ.get, _THREAD_VARIABLES))


def _change_threads() -> None:
    with suppress(Exception):
        torch = sys.modules["torch"]
        torch.set_num_threads(torch.get_num_threads() // 2 or 2)

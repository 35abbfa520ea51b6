"""The values that environment variables had when Python, torch or CUDA read them."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import torch
import wrapt

from torchguard.process.unpatched import open, os
from torchguard.torch_state import private
from torchguard.torch_state.private.devices import when_cuda_starts
from torchguard.torch_state.variable_names import Reader, reader_of, result_variables

_as_read: dict[Reader, dict[str, str]] = {}


def in_effect() -> dict[str, str]:
    """Those that change results. One that was not seen to be read has its present value."""
    read = dict(_as_read)
    found = {n: v for n, v in result_variables(os.environ).items() if reader_of(n) not in read}
    return result_variables(found | {n: v for part in read.values() for n, v in part.items()})


def _note_read(reader: Reader, environment: Mapping[str, str] | None = None) -> None:
    given = dict(os.environ if environment is None else environment)
    _as_read[reader] = {name: text for name, text in given.items() if reader_of(name) == reader}


def _at_start() -> Mapping[str, str]:
    if sys.flags.ignore_environment:
        return {}
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        # A process that gives itself a title overwrites them.
        if "PATH" in (found := {name: text for name, _, text in entries}):
            return found
    return os.environ


def _follow_readers() -> None:
    _note_read("python", _at_start())
    _note_read("torch")
    # Without MKL, the first operation reads them again.
    if torch.backends.mkl.is_available():  # type: ignore[no-untyped-call]
        _note_read("threads")
    when_cuda_starts(partial(_note_read, "cuda"))
    wrapt.register_post_import_hook(lambda _: _note_read("dynamo"), private.DYNAMO_CONFIG)
    wrapt.register_post_import_hook(lambda _: _note_read("inductor"), private.INDUCTOR_CONFIG)


_follow_readers()

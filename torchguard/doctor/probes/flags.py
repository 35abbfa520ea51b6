"""Doctor's self-tests: restored writes pass; misused ``flags()`` and misspelt flags are caught."""

from functools import partial
from typing import Any

import torch

import torchguard
from torchguard.model.pytorch.catalogue import DISABLED_BY_BARE_FLAGS

from .expectations import Probes, expect, expect_block, expect_finding

backends: Any = torch.backends


def probes() -> Probes:
    yield "a write that `finally` undoes passes", _scoped_write
    yield "torchguard.flags() changes and restores", _own_flags
    for module in DISABLED_BY_BARE_FLAGS:
        name = module.rpartition(".")[2]
        yield f"{name}.flags() without `enabled` is blocked", partial(_bare_flags, name)
    yield "flags() resetting another flag is reported", _resetting_flags
    for module, name in (("cudnn", "determinstic"), ("cuda", "allow_tf32")):
        yield f"the misspelt {module}.{name} is blocked", partial(_misspelt, module, name)


def _scoped_write() -> None:
    before = backends.cudnn.benchmark
    try:
        backends.cudnn.benchmark = not before
        expect(backends.cudnn.benchmark != before, "the write had no effect")
    finally:
        backends.cudnn.benchmark = before


def _own_flags() -> None:
    with torchguard.flags(default_dtype=torch.float64):
        expect(torch.ones(1).dtype is torch.float64, "nothing changed inside the block")
    expect(torch.ones(1).dtype is torch.float32, "the change outlived the block")


def _bare_flags(name: str) -> None:
    backend = getattr(backends, name)
    expect_block("flags-disables-backend", lambda: backend.flags(deterministic=True))
    expect(backend.enabled, "the back end is off")


def _resetting_flags() -> None:
    def enter() -> None:
        with backends.cudnn.flags(enabled=True):
            pass

    with torchguard.flags(cudnn_benchmark=True):
        expect_finding("flags-resets-others", enter)


def _misspelt(module: str, name: str) -> None:
    backend = getattr(backends, module)
    expect_block("unknown-flag", partial(setattr, backend, name, True))
    expect(name not in vars(backend), "it was blocked, and assigned all the same")

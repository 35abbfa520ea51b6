"""`torch.use_deterministic_algorithms`, without its import of the compiler, which takes seconds."""

import sys
from typing import Any

import torch
import wrapt

from torchguard.model.pytorch.switch import Value
from torchguard.model.undo import Undo
from torchguard.torch_state import private

_compiler_should_be_deterministic: bool | None = None
"""What to tell inductor when it is imported; None until there is something to tell."""


def value_of(mode: object, warn_only: object = False) -> object:
    return "warn" if mode is True and warn_only else mode


def read() -> object:
    return value_of(*_both_halves())


def write(value: Value) -> None:
    private.write_determinism(bool(value), value == "warn")
    _tell_compiler(bool(value))


def capture() -> Undo:
    halves = _both_halves()
    loaded = sys.modules.get(private.INDUCTOR_CONFIG)
    compiler = getattr(loaded, "deterministic", _compiler_should_be_deterministic)

    def restore() -> None:
        private.write_determinism(*halves)
        _tell_compiler(bool(compiler))

    return restore


def _both_halves() -> tuple[bool, bool]:
    return (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )


def _tell_compiler(deterministic: bool) -> None:
    global _compiler_should_be_deterministic
    waiting = _compiler_should_be_deterministic is not None
    _compiler_should_be_deterministic = deterministic
    if loaded := sys.modules.get(private.INDUCTOR_CONFIG):
        _configure(loaded)
    elif not waiting:
        wrapt.register_post_import_hook(_configure, private.INDUCTOR_CONFIG)


def _configure(config: Any) -> None:
    if hasattr(config, "deterministic"):
        config.deterministic = _compiler_should_be_deterministic

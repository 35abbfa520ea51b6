"""Sets `torch.use_deterministic_algorithms` without its import of inductor, which takes seconds."""

import sys
from typing import Any

import torch
import wrapt

from torchguard.model.pytorch.switch import Value
from torchguard.process.undo import Undo
from torchguard.torch_state import private

_compiler_should_be_deterministic: bool | None = None
"""What the API asks of inductor, in every thread. None leaves it to the environment."""
_awaits_compiler = False


def value_of(mode: object, warn_only: object = False) -> object:
    return "warn" if mode is True and warn_only else mode


def read() -> object:
    return value_of(*_both_halves())


def write(value: Value) -> None:
    private.write_determinism(bool(value), value == "warn")
    _tell_compiler(bool(value), None)


def capture() -> Undo:
    halves = _both_halves()
    asked = _compiler_should_be_deterministic
    in_this_thread = getattr(sys.modules.get(private.INDUCTOR_CONFIG), "deterministic", None)

    def restore() -> None:
        private.write_determinism(*halves)
        _tell_compiler(asked, in_this_thread)

    return restore


def _both_halves() -> tuple[bool, bool]:
    return (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )


def _tell_compiler(everywhere: bool | None, in_this_thread: bool | None) -> None:
    global _compiler_should_be_deterministic, _awaits_compiler
    _compiler_should_be_deterministic = everywhere
    if loaded := sys.modules.get(private.INDUCTOR_CONFIG):
        _configure(loaded, in_this_thread)
    elif everywhere is not None and not _awaits_compiler:
        _awaits_compiler = True
        wrapt.register_post_import_hook(_configure_on_import, private.INDUCTOR_CONFIG)


def _configure(config: Any, in_this_thread: bool | None) -> None:
    if hasattr(config, "deterministic"):
        value = private.set_fallback(config, "deterministic", _compiler_should_be_deterministic)
        config.deterministic = value if in_this_thread is None else in_this_thread


def _configure_on_import(config: Any) -> None:
    # Any thread may be the one that imports it, and an assignment would hold only in that one.
    if hasattr(config, "deterministic"):
        private.set_fallback(config, "deterministic", _compiler_should_be_deterministic)

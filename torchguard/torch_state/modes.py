"""Reads, saves and restores grad mode, autocast and the thread count, which are never hooked."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from torchguard.process.undo import Undo


class ModeAccess(NamedTuple):
    name: str
    read: Callable[[], bool | int]
    capture: Callable[[], Undo]
    """Returns what goes back to the present state."""
    fix: str


def _capture_autocast(device: str) -> Undo:
    enabled, dtype = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    caches = torch.is_autocast_cache_enabled()
    torch.autocast_increment_nesting()
    depth = torch.autocast_decrement_nesting()

    def restore() -> None:
        torch.set_autocast_enabled(device, enabled)
        torch.set_autocast_dtype(device, dtype)
        torch.set_autocast_cache_enabled(caches)
        # Only the outermost context drops cast weights, so one that stays open makes them stale.
        while torch.autocast_decrement_nesting() >= depth:
            pass
        torch.autocast_increment_nesting()
        torch.clear_autocast_cache()

    return restore


def _has_autocast(device: str) -> bool:
    try:
        torch.is_autocast_enabled(device)
    except (RuntimeError, TypeError):  # An older torch knows fewer devices, or takes none.
        return False
    return True


def readable_modes() -> list[ModeAccess]:
    return [
        ModeAccess(
            "grad mode",
            torch.is_grad_enabled,
            lambda: partial(_set_grad_enabled, torch.is_grad_enabled()),
            'Use "with torch.no_grad():" or "with torch.enable_grad():", which restore on any exit',
        ),
        ModeAccess(
            "the thread count",
            torch.get_num_threads,
            lambda: partial(torch.set_num_threads, torch.get_num_threads()),
            'Save torch.get_num_threads() and put it back in a "finally", or set it in conftest.py',
        ),
        *(
            ModeAccess(
                f"autocast for {device}",
                partial(torch.is_autocast_enabled, device),
                partial(_capture_autocast, device),
                'Use "with torch.autocast(...):", which restores on any exit',
            )
            for device in filter(_has_autocast, ("cpu", "cuda", "mps", "xpu"))
        ),
    ]


def _set_grad_enabled(enabled: bool) -> None:
    torch.set_grad_enabled(enabled)

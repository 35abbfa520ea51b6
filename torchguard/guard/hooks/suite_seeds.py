"""Passes torch's seeds and restores on to pytest's watch on draws."""

from collections.abc import Callable
from types import FrameType
from typing import Any

from torchguard.guard.hooks.patcher import After, Hook
from torchguard.guard.testing.suite import Suite

SeedOfCall = Callable[[Any, Any], object]
"""From a call's arguments: its seed, None for a random one, `RESTORE` or `NO_SETTING`."""
NO_SETTING = object()


def first_argument(args: Any, kwargs: Any) -> object:
    return args[0] if args else kwargs.get("seed")


def telling_suite(hook: Hook, kind: str, seed_of: SeedOfCall = first_argument) -> Hook:
    def both(caller: FrameType, args: Any, kwargs: Any) -> After | None:
        after = hook(caller, args, kwargs)
        draws = Suite.running.draws if Suite.running else None
        if draws is None or (seed := seed_of(args, kwargs)) is NO_SETTING:
            return after
        done = draws.setting(kind, caller, seed)

        def finish() -> None:
            done()
            if after:
                after()

        return finish

    return both

"""What a traced process does as Python starts, before the program has listed or read anything."""

from contextlib import suppress
from functools import cache

from torchguard.guard.tracing import files, vary
from torchguard.model.trace import Plan


@cache  # Python may read a .pth file twice.
def prepare() -> None:
    with suppress(ValueError, LookupError, TypeError):
        if plan := Plan.from_environment():
            files.install()
            vary.install(plan.vary)

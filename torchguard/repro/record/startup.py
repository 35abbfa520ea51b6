"""What a traced process does as Python starts, before the program has listed or read anything."""

from contextlib import suppress
from functools import cache

from torchguard.repro.protocol.trace import Plan
from torchguard.repro.record import file_hooks as files
from torchguard.repro.record import vary


@cache  # Python may read a .pth file twice.
def prepare() -> None:
    with suppress(ValueError, LookupError, TypeError):
        if plan := Plan.from_environment():
            files.install()
            vary.install(plan.vary)

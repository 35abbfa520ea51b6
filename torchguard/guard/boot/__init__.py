"""Runs as each Python below a guarded process starts, and waits for it to import torch.

Most never do, so this imports next to nothing, and nothing here may fail them.
"""

import os
import sys

from torchguard.guard import (
    FROM_SPAWNER,
    SEED_VARIABLE,
    TRACE_VARIABLE,
    UNGUARDED,
    tell_run_command,
)
from torchguard.process.torch_import import after_torch


def arrive(inheritance: str) -> None:
    FROM_SPAWNER[os.getpid()] = inheritance
    wait_for_torch()


def wait_for_torch() -> None:
    tell_run_command("")
    if SEED_VARIABLE in os.environ:
        from torchguard.guard.repeatable import seed_this_process

        seed_this_process()
    if TRACE_VARIABLE in os.environ:
        from torchguard.repro.record.startup import prepare

        prepare()
    after_torch(_start)


def _start() -> None:
    from contextlib import ExitStack

    with ExitStack() as until_started:
        try:
            from torchguard.process.signals import held, relay_handlers

            relay_handlers()
            until_started.enter_context(held)
            from torchguard.guard.startup import start

            start()
        except Exception as error:
            if sys.stderr is not None:
                sys.stderr.write(f"torchguard: process {os.getpid()} is not guarded: {error}\n")
            tell_run_command(UNGUARDED)
            _mark_unguarded()


def _mark_unguarded() -> None:
    from contextlib import suppress

    with suppress(Exception):
        from torchguard.guard.inheritance import inherited
        from torchguard.records import marks

        if (parent := inherited()).run:
            marks.leave(os.path.join(parent.folder, parent.run), "unguarded", os.getpid())

"""The run-time guard: hooks, then who did it, then the policy, then the record. Private.

Each Python below a guarded one loads this file, so it holds only what `boot` shares with the rest.
"""

import os

VARIABLE = "TORCHGUARD_INHERITED"
"""What a child takes over from its parent, as JSON. The .pth file looks for this name."""

STARTED_VARIABLE = "TORCHGUARD_STARTED"
"""A file in which `torchguard run` learns that a Python could be guarded, and where it records."""

UNGUARDED = "!"
"""Written there, in place of a run, by a process whose guard could not start."""

UNWRITTEN = "?"
"""Written there by a process that could write neither its record nor a mark that says so."""

KNOWN_VARIABLE = "TORCHGUARD_KNOWN"
"""A file in which `torchguard run` lists the lines of its baselines."""

TRACE_VARIABLE = "TORCHGUARD_TRACE"
"""The plan of a traced run. Without it the guard loads nothing of `torchguard.repro`."""

SEED_VARIABLE, DETERMINISTIC_VARIABLE = "TORCHGUARD_SEED", "TORCHGUARD_DETERMINISTIC"
"""Carry those options of `torchguard run`."""

FROM_SPAWNER: dict[int, str] = {}
"""Takes the variable's place in the process with this id, and not in its forks."""


def tell_run_command(run: str) -> None:
    """Tell `torchguard run` where this process records. An empty `run` only says that it began."""
    try:
        descriptor = os.open(os.environ[STARTED_VARIABLE], os.O_WRONLY | os.O_APPEND)
        try:
            if run or not os.fstat(descriptor).st_size:
                os.write(descriptor, os.fsencode(run) + b"\n")
        finally:
            os.close(descriptor)
    except (KeyError, OSError):
        pass

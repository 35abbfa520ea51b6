"""Carries the guard into child processes. A fork needs no help."""

import multiprocessing
import sys
from dataclasses import replace
from multiprocessing.process import BaseProcess

from torchguard.guard import inheritance
from torchguard.guard.attribution import entry_points
from torchguard.guard.children import hooks
from torchguard.guard.children.resets import ChildResets, ParentSwitches
from torchguard.guard.inheritance import Inheritance
from torchguard.guard.policy import Policy
from torchguard.process import handover
from torchguard.process.unpatched import os
from torchguard.torch_state.generators import initial_seeds, looks_chosen


def install(policy: Policy) -> None:
    """In every mode, since a child needs the configuration's flags with the guard off too."""
    recorder = policy.recorder
    switches = ParentSwitches(policy)
    if policy.config.flags and inheritance.inherited().mode:
        handover.adopt()  # As in the parent, the API has the last word.

    def for_spawned_child() -> Inheritance:
        spawned = inheritance.Spawned(policy.config.root, entry_points.program(), recorder.rank, [])
        spawned.seeded, spawned.parent = looks_chosen(initial_seeds()["cpu"]), os.getpid()
        if "multiprocessing.popen_forkserver" in sys.modules:
            replace(inheritance.published(), for_fork_server=spawned).publish()
        spawned = replace(spawned, resets=switches.left_behind())
        return replace(inheritance.published(), spawned=spawned, for_fork_server=None)

    def begin_work(process: BaseProcess, *, uses_torch: bool = False) -> None:
        parent = inheritance.inherited()
        if parent.spawned is None:
            return
        recorder.learn_rank(parent.spawned.rank)
        ChildResets(recorder, switches, parent.spawned.resets).watch(process, uses_torch)

    barrier = recorder.surviving_faults
    hooks.on_spawn(barrier, for_spawned_child)
    hooks.around_process(barrier, begin_work, recorder.close)
    if policy.mode != "off":
        hooks.on_joining_ranks(barrier, recorder.learn_rank)
    if multiprocessing.parent_process() is not None:
        # torch came too late for `around_process`: the child's own work has imported it.
        hooks.at_process_end(recorder.close)
        begin_work(multiprocessing.current_process(), uses_torch=True)

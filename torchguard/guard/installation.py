"""Connects hooks to judges, once torch is loaded."""

import difflib  # noqa: F401  # For `nearest`. No hook may import: a fork could keep the lock.
from functools import partial

import torch

import torchguard.torch_state.seeds  # noqa: F401  # Nor may the first call of `seeded`.
from torchguard.guard import DETERMINISTIC_VARIABLE, TRACE_VARIABLE, children, notebooks
from torchguard.guard.hooks import models as model_hooks
from torchguard.guard.hooks import seeds as seed_hooks
from torchguard.guard.hooks import switches as switch_hooks
from torchguard.guard.hooks.patcher import Patcher
from torchguard.guard.hooks.steps import FirstSteps
from torchguard.guard.hooks.training import TrainingHooks
from torchguard.guard.judges.api import ApiListener
from torchguard.guard.judges.backends import BackendJudge
from torchguard.guard.judges.backward import BackwardJudge
from torchguard.guard.judges.late_seeds import LateSeeds
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.guard.judges.tf32 import Tf32Judge
from torchguard.guard.judges.writes import WriteJudge
from torchguard.guard.loaders import hooks as loader_hooks
from torchguard.guard.policy import Policy
from torchguard.guard.recording.changes import ChangeLog
from torchguard.guard.repeatable import DETERMINISTIC_FLAGS
from torchguard.guard.unseeded import judge as unseeded
from torchguard.model.errors import ConfigError
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.process.unpatched import os, time
from torchguard.torch_state import access
from torchguard.torch_state.choices import CHOICES
from torchguard.torch_state.flags import pin
from torchguard.torch_state.private import RUN_BACKWARD
from torchguard.torch_state.ranks import loader_worker

_PURPOSES = {RUN_BACKWARD: "the hook for backward passes (torchguard supports torch 2.5 and later)"}


def install(policy: Policy) -> None:
    if policy.mode != "off":
        _install_hooks(policy)
    # Also with the guard off: turning it off must not change what the program computes.
    for switch, value in policy.config.flags.items():
        try:
            pin({switch: value}, "config")
        except ConfigError as error:
            policy.recorder.notice(f"{policy.config.path}: flags: {error}")
    if DETERMINISTIC_VARIABLE in os.environ:
        asked = {SWITCHES[name]: value for name, value in DETERMINISTIC_FLAGS.items()}
        pin({switch: value for switch, value in asked.items() if access.exists(switch)}, "config")
    children.install(policy)


def _install_hooks(policy: Policy) -> None:
    recorder = policy.recorder
    patcher = Patcher(recorder)
    training = TrainingHooks(patcher)
    first_steps = FirstSteps(training, patcher.surviving_faults)
    recorder.at_exit(first_steps.end)
    log, tf32 = ChangeLog(recorder), Tf32Judge(policy)
    writes, seeds = WriteJudge(policy, log, tf32), SeedJudge(policy, log)
    policy.worker, policy.on_restored = loader_worker, writes.restored
    switch_hooks.install(patcher, writes, BackendJudge(policy, tf32))
    seed_hooks.install(patcher, seeds)
    late_seeds = LateSeeds(policy, seeds)
    seeds.before_seed = late_seeds.seeding
    model_hooks.install(patcher, seeds.reseeds.models, late_seeds, first_steps)
    first_steps.watch_backward(BackwardJudge(policy, seeds))
    unseeded.install(policy, first_steps)
    loader_hooks.install(patcher, policy, seeds)
    tf32.watch_reads = partial(switch_hooks.watch_legacy_getters, patcher, tf32)
    tf32.look()
    CHOICES.listener = ApiListener(policy, writes, seeds, tf32)
    recorder.after_fork(seeds.reseeds.forget_places)
    notebooks.install(policy, seeds.reseeds.forget_places)
    recorder.after_fork(seeds.restores.forget_pending)
    recorder.at_exit(seeds.restores.close)
    first_steps.watch(lambda optimizer: writes.conflicts.settle())
    recorder.after_fork(writes.conflicts.forget)
    recorder.at_exit(writes.conflicts.settle)
    recorder.at_exit(log.close)
    recorder.at_exit(writes.close)

    if TRACE_VARIABLE in os.environ:
        from torchguard.repro.record import installation

        installation.install(recorder, patcher, training)

    absent = [switch.spelling for switch in SWITCHES.values() if not access.exists(switch)]
    recorder.write(
        {
            "event": "guarding",
            "time": time.time(),
            "torch": str(torch.__version__),
            "switches": [s.name for s in SWITCHES.values() if s.spelling not in absent],
            "unguarded": patcher.missing,
        }
    )
    if patcher.missing:
        names = ", ".join(_PURPOSES.get(name, name) for name in patcher.missing)
        recorder.notice(f"torch {torch.__version__} lacks {names}; the rest is guarded")

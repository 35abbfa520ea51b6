"""Starts the guard. Nothing here imports torch: the hooks wait until the program does."""

import sys
from dataclasses import replace
from importlib.util import find_spec
from types import ModuleType

import wrapt

from torchguard.guard import sign_roll
from torchguard.guard.attribution import entry_points
from torchguard.guard.faults import tell_user
from torchguard.guard.inheritance import inherited, published
from torchguard.guard.policy import Policy
from torchguard.guard.recording.recorder import Recorder
from torchguard.guard.recording.run_ids import join_run
from torchguard.guard.testing.suite import Suite
from torchguard.model.config import Mode
from torchguard.model.config_file import find_config, mode_from_environment
from torchguard.model.gc_pause import collector_paused

_policy: Policy | None = None


def start_for_tests(project: str, mode: Mode | None) -> Policy:
    """Start the guard, or take over the one that is running. Raises ConfigError."""
    start(enforced=False, project=project, mode=mode)
    assert _policy is not None
    if mode and _policy.mode != "off":
        _policy.mode = mode
    _policy.in_test_run = True
    replace(published(), mode=_policy.mode, in_test_run=True).publish()
    return _policy


def start(*, enforced: bool, project: str | None = None, mode: Mode | None = None) -> None:
    """Raises ConfigError for bad settings. A second call can only add enforcement."""
    global _policy
    parent = inherited()
    # A program that a test runs, and that asks for the guard itself, gets all of it.
    in_test_run = parent.in_test_run and (parent.spawned is not None or not enforced)
    if parent.spawned:
        entry_points.adopt(entry_points.Program(*parent.spawned.program))
    # Nobody can make an installed tool use the API.
    if parent.enforced and (parent.spawned or not entry_points.is_installed_command()):
        enforced = True
    if _policy is not None:
        if enforced and Suite.running is None:
            _policy.in_test_run = in_test_run
        if enforced and not _policy.enforced:
            _policy.enforced = True
            replace(published(), enforced=True).publish()
        return
    config = find_config(
        parent.spawned.project if parent.spawned else project or entry_points.program_folder()
    )
    mode = mode or mode_from_environment() or parent.mode or config.mode
    here = parent if mode == "off" else join_run(parent)
    recorder = Recorder(mode, here.folder, here.run)
    policy = _policy = Policy(config, mode, enforced, recorder, in_test_run)
    replace(here, mode=mode, enforced=enforced, in_test_run=in_test_run).publish()
    if "torch" not in sys.modules and find_spec("torch") is None:
        tell_user("PyTorch is not installed, so there is nothing to guard")
    if mode != "off":
        policy.recorder.open()
        sign_roll(here.run)
    wrapt.register_post_import_hook(_attach, "torch")


def _attach(torch: ModuleType) -> None:
    assert _policy is not None
    # An exception here would make every later `import torch` fail.
    with _policy.recorder.surviving_faults, collector_paused():
        from torchguard.guard.installation import install

        install(_policy)

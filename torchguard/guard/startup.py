"""Starts the guard. Nothing here imports torch: the hooks wait until the program does."""

import sys
from dataclasses import replace
from importlib.util import find_spec
from types import ModuleType

import wrapt

from torchguard.guard import boot, entry_points
from torchguard.guard.inheritance import inherited, published
from torchguard.guard.policy import Policy
from torchguard.guard.recorder import Recorder, tell_user
from torchguard.guard.run_ids import join_run
from torchguard.model.config_file import find_config, mode_from_environment

_policy: Policy | None = None


def start(*, enforced: bool) -> None:
    """Raises ConfigError for bad settings. A second call can only add enforcement."""
    global _policy
    parent = inherited()
    if parent.spawned:
        entry_points.adopt(entry_points.Program(*parent.spawned.program))
    # Nobody can make an installed tool use the API.
    if parent.enforced and (parent.spawned or not entry_points.is_installed_command()):
        enforced = True
    if _policy is not None:
        if enforced and not _policy.enforced:
            _policy.enforced = True
            replace(published(), enforced=True).publish()
        return
    config = find_config(
        parent.spawned.project if parent.spawned else entry_points.program_folder()
    )
    mode = mode_from_environment() or parent.mode or config.mode
    here = parent if mode == "off" else join_run(parent)
    policy = _policy = Policy(config, mode, enforced, Recorder(mode, here.folder, here.run))
    replace(here, mode=mode, enforced=enforced).publish()
    if "torch" not in sys.modules and find_spec("torch") is None:
        tell_user("PyTorch is not installed, so there is nothing to guard")
    if mode != "off":
        policy.recorder.open()
        boot.sign_roll(here.run)
    wrapt.register_post_import_hook(_attach, "torch")


def _attach(torch: ModuleType) -> None:
    assert _policy is not None
    # An exception here would make every later `import torch` fail.
    with _policy.recorder.surviving_faults:
        from torchguard.guard.installation import install

        install(_policy)

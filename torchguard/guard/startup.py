"""Starts the guard. Nothing here imports torch: the hooks wait until the program does."""

import sys
from dataclasses import replace
from importlib.util import find_spec
from types import ModuleType

import wrapt

from torchguard.guard import boot
from torchguard.guard.entry_points import program_folder
from torchguard.guard.inheritance import Inheritance, inherited
from torchguard.guard.policy import Policy
from torchguard.guard.recorder import Recorder, tell_user
from torchguard.guard.run_ids import join_run
from torchguard.model.config_file import find_config, mode_from_environment

_policy: Policy | None = None


def start(*, enforced: bool) -> None:
    """Raises ConfigError for bad settings. A second call can only add enforcement."""
    global _policy
    parent = inherited()
    enforced |= parent.enforced
    if _policy is not None:
        if enforced and not _policy.enforced:
            _policy.enforced = True
            replace(parent, enforced=True).publish()
        return
    config = find_config(parent.project or program_folder())
    mode = mode_from_environment() or parent.mode or config.mode
    here = Inheritance(parent.folder, parent.run) if mode == "off" else join_run(parent)
    policy = _policy = Policy(config, mode, enforced, Recorder(mode, here.folder, here.run))
    place = {"folder": here.folder, "run": here.run, "job": here.job}
    replace(parent, **place, mode=mode, enforced=enforced, project=None).publish()  # type: ignore[arg-type]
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

"""Starts the guard. Nothing here imports torch: the hooks wait until the program does."""

import os
import sys
from importlib.util import find_spec
from types import ModuleType

import wrapt

from torchguard.guard.policy import Policy
from torchguard.guard.recorder import Recorder, tell_user
from torchguard.model.config_file import find_config, mode_from_environment

_policy: Policy | None = None


def start(*, enforced: bool) -> None:
    """Raises ConfigError for bad settings. A second call can only add enforcement."""
    global _policy
    if _policy is not None:
        _policy.enforced |= enforced
        return
    config = find_config(_program_folder())
    mode = mode_from_environment() or config.mode
    policy = _policy = Policy(config, mode, enforced, Recorder(mode))
    if "torch" not in sys.modules and find_spec("torch") is None:
        tell_user("PyTorch is not installed, so there is nothing to guard")
    if mode != "off":
        policy.recorder.open()
    wrapt.register_post_import_hook(_attach, "torch")


def _attach(torch: ModuleType) -> None:
    assert _policy is not None
    # An exception here would make every later `import torch` fail.
    with _policy.recorder.surviving_faults:
        from torchguard.guard.installation import install

        install(_policy)


def _program_folder() -> str | None:
    path = getattr(sys.modules.get("__main__"), "__file__", None)
    return os.path.dirname(os.path.abspath(path)) if path else None

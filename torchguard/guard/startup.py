"""Starts the guard. Nothing here imports torch: the hooks wait until the program does."""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from types import ModuleType

import wrapt

from torchguard.guard import KNOWN_VARIABLE, tell_run_command
from torchguard.guard.attribution import entry_points
from torchguard.guard.attribution.notebook_cells import path_of
from torchguard.guard.crashes import record_crash
from torchguard.guard.faults import tell_user
from torchguard.guard.inheritance import inherited, published
from torchguard.guard.policy import Policy
from torchguard.guard.recording.recorder import Recorder
from torchguard.guard.recording.run_ids import join_run
from torchguard.guard.testing.suite import Suite
from torchguard.model.config import Mode
from torchguard.model.config_file import find_config, mode_from_environment
from torchguard.model.findings import Place
from torchguard.model.record import records_folder
from torchguard.process.gc_pause import collector_paused
from torchguard.process.unpatched import json, open, os
from torchguard.records import marks

_policy: Policy | None = None


def start_for_tests(project: str, mode: Mode | None) -> Policy:
    """Start the guard, or take over the one that is running. Raises ConfigError."""
    start(project=project, mode=mode)
    assert _policy is not None
    if mode and _policy.mode != "off":
        _policy.mode = mode
    _policy.in_test_run = True
    replace(published(), mode=_policy.mode, in_test_run=True).publish()
    return _policy


def enforce() -> None:
    """Start the guard on behalf of the line that is importing `torchguard.enforce`."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") in ("torchguard", "importlib"):
        frame = frame.f_back
    start(enforced_at=Place(path_of(frame.f_code.co_filename), frame.f_lineno))


def start(
    *, enforced_at: Place | None = None, project: str | None = None, mode: Mode | None = None
) -> None:
    """Raises ConfigError for bad settings. A second call can only add enforcement."""
    global _policy
    parent = inherited()
    # A program that a test runs, and that asks for the guard itself, gets all of it.
    in_test_run = parent.in_test_run and (parent.spawned is not None or not enforced_at)
    if parent.spawned:
        entry_points.adopt(entry_points.Program(*parent.spawned.program))
        if parent.enforced_at:
            enforced_at = Place(*parent.enforced_at)
    handed_down = (enforced_at.path, enforced_at.line) if enforced_at else None
    if _policy is not None:
        if enforced_at and Suite.running is None:
            _policy.in_test_run = in_test_run
        if enforced_at and not _policy.enforced_at:
            _policy.enforced_at = enforced_at
            replace(published(), enforced_at=handed_down).publish()
        return
    config = find_config(
        parent.spawned.project if parent.spawned else project or entry_points.program_folder()
    )
    mode = mode or mode_from_environment() or parent.mode or config.mode
    here = parent if mode == "off" else join_run(parent)
    recorder = Recorder(mode, here.folder, here.run)
    policy = _policy = Policy(config, mode, enforced_at, recorder, in_test_run)
    policy.known = _known_lines()
    replace(here, mode=mode, enforced_at=handed_down, in_test_run=in_test_run).publish()
    if "torch" not in sys.modules and find_spec("torch") is None:
        tell_user("PyTorch is not installed, so there is nothing to guard")
    if not parent.run:
        marks.set_unrecorded(here.folder or records_folder(), mode == "off")
    if mode != "off":
        recorder.at_exit(partial(record_crash, recorder))
        policy.recorder.open()
        tell_run_command(here.run)
    wrapt.register_post_import_hook(_attach, "torch")


def _known_lines() -> frozenset[tuple[str, ...]]:
    with suppress(KeyError, OSError, ValueError), open(os.environ[KNOWN_VARIABLE], "rb") as file:
        return frozenset(map(tuple, json.load(file)))
    return frozenset()


def _attach(torch: ModuleType) -> None:
    assert _policy is not None
    # An exception here would make every later `import torch` fail.
    with _policy.recorder.surviving_faults, collector_paused():
        from torchguard.guard.installation import install

        install(_policy)

"""Starts the run-time guard for a pytest session, and registers the plugin's hooks."""

from functools import partial

import pytest

from torchguard.guard.startup import start_for_tests
from torchguard.guard.testing.draws import DrawWatch
from torchguard.guard.testing.suite import Suite
from torchguard.model.config import Mode
from torchguard.model.config_file import checked_mode, mode_from_environment
from torchguard.model.errors import ConfigError
from torchguard.pytest_plugin.draw_hooks import DrawHooks
from torchguard.pytest_plugin.draw_summary import DrawSummary
from torchguard.pytest_plugin.lifecycle_hooks import LifecycleHooks
from torchguard.pytest_plugin.replay import Replay
from torchguard.pytest_plugin.summary import LeakSummary


def start(config: pytest.Config, option: Mode | None, marker: str, states_file: str | None) -> None:
    try:
        from_ini = _ini_mode(config)
        mode = option or mode_from_environment() or from_ini
        policy = start_for_tests(str(config.rootpath), mode)
    except ConfigError as error:
        raise pytest.UsageError(f"torchguard: {error}") from None
    if policy.mode == "off":
        if states_file:
            raise pytest.UsageError(
                "torchguard: nothing can be replayed in mode off. Add --torchguard-mode=warn"
            )
        return
    # A test can run pytest in its own process.
    config.add_cleanup(partial(setattr, Suite, "running", Suite.running))
    suite = Suite.running = Suite(policy)
    config.pluginmanager.register(LifecycleHooks(suite, marker), "torchguard-periods")
    config.pluginmanager.register(LeakSummary(suite), "torchguard-summary")
    _watch_draws(config, suite, states_file)


def _watch_draws(config: pytest.Config, suite: Suite, states_file: str | None) -> None:
    recorder, register = suite.policy.recorder, config.pluginmanager.register
    watch = suite.draws = DrawWatch(recorder.surviving_faults)
    replay = Replay(states_file, watch) if states_file else None
    config.add_cleanup(watch.remove)
    watch.install()
    register(DrawHooks(watch, recorder.surviving_faults, replay), "torchguard-draws")
    register(replay or DrawSummary(config, recorder.run_folder), "torchguard-replay")


def _ini_mode(config: pytest.Config) -> Mode | None:
    try:
        value = config.getini("torchguard_mode")
        return checked_mode(value) if value else None
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{config.inipath}: torchguard_mode: {error}") from None

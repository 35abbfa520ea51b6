"""``pytest --torchguard``. Every pytest run loads this file, so it only declares the options."""

from typing import Any

import pytest

_MARKER = "torchguard_allow"
_STARTED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    enable = "name the tests that leave one of torch's switches changed, and restore it"
    mode = "block: a leak fails the run; warn: it is only reported; off: nothing is guarded"
    group = parser.getgroup("torchguard")
    group.addoption("--torchguard", action="store_true", help=enable)
    group.addoption("--torchguard-mode", choices=("block", "warn", "off"), help=mode)
    group.addoption(
        "--torchguard-replay",
        metavar="FILE",
        help="run a failed test with the generator states that --torchguard saved for it",
    )
    parser.addini("torchguard", enable, type="bool", default=False)
    parser.addini("torchguard_mode", mode, default="")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _start_if_enabled(early_config, vars(early_config.known_args_namespace))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARKER}(*rules, keep=False): waive these rules of torchguard, by default leaked-flag."
        " What leaks is still restored, unless keep is true.",
    )
    # Named in a conftest's `pytest_plugins`, the plugin comes too late for the hook above.
    _start_if_enabled(config, vars(config.option))


def _start_if_enabled(config: pytest.Config, options: dict[str, Any]) -> None:
    if _STARTED in config.stash or options.get("help") or options.get("version"):
        return
    mode, replay = options.get("torchguard_mode"), options.get("torchguard_replay")
    try:
        enabled = options.get("torchguard") or mode or replay or config.getini("torchguard")
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"torchguard: {config.inipath}: {error}") from None
    if enabled:
        from torchguard.pytest_plugin.startup import start

        config.stash[_STARTED] = True
        start(config, mode, _MARKER, replay)

"""Tells of failed tests that drew from a generator that they had not seeded, and how to replay."""

import shlex
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, TypedDict

import pytest

from torchguard.model.findings import Place
from torchguard.process.unpatched import json, os
from torchguard.pytest_plugin.states_file import SavedTest, write_states
from torchguard.report.printable import printable

_GENERATORS = {
    "torch": ("torch's global generator", "torch.manual_seed(0)"),
    "numpy": ("numpy's global generator", "np.random.seed(0)"),
    "random": ("Python's random module", "random.seed(0)"),
}
_KEPT_OPTIONS = {
    "inifilename": "--config-file=",
    "rootdir": "--rootdir=",
    "override_ini": "--override-ini=",
    "plugins": "-p",
    "importmode": "--import-mode=",
    "doctestmodules": "--doctest-modules",
    "torchguard_mode": "--torchguard-mode=",
}
"""They decide how a test is found. Others stay out: they may overwrite the suite's reports."""


class UnseededDraw(TypedDict):
    generator: str
    fixture: str | None
    is_seeded: bool
    seed: str | None
    place: tuple[str, int] | None
    by_plugin: bool


class FailedTest(TypedDict):
    path: str
    draws: list[UnseededDraw]
    saved: SavedTest


class DrawSummary:
    def __init__(self, config: pytest.Config, folder: str) -> None:
        self._config, self._folder = config, folder
        self._failed: dict[str, FailedTest] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(self._config, "workerinput"):
            return
        if (sent := vars(report).pop("torchguard_draws", None)) and report.failed:
            self._failed.setdefault(report.nodeid, json.loads(sent))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._failed:
            title = "torchguard: failed tests that drew random numbers without a seed of their own"
            terminalreporter.section(title, yellow=True)
        for _, failed in sorted(self._failed.items()):
            for line in self._describe(failed):
                terminalreporter.line(printable(line))

    def _describe(self, failed: FailedTest) -> Iterator[str]:
        yield failed["saved"]["test"]
        cures: dict[str, None] = {}
        for draw in failed["draws"]:
            kind = draw["generator"]
            name, cure = _GENERATORS.get(
                kind, (f"torch's {kind} generator", "torch.manual_seed(0)")
            )
            who = f'Its fixture "{draw["fixture"]}"' if draw["fixture"] else "It"
            yield f"  {who} drew from {name} without seeding it. {_last_seed(draw)}"
            cures[cure] = None
        yield f"  {_consequence(failed['draws'])}"
        try:
            path = write_states(self._folder, failed["saved"])
        except OSError as error:
            yield f"  It cannot be replayed, since its generator states were not saved: {error}"
        else:
            yield "  To run it alone with the same generator states:"
            yield f"    {self._command(failed, path)}"
        yield f"  For the same numbers in every run, call {' and '.join(cures)} before it draws."
        yield ""

    def _command(self, failed: FailedTest, states: str) -> str:
        config = self._config
        is_module = os.path.basename(sys.argv[0]) == "__main__.py"
        words = ["python", "-m", "pytest"] if is_module else ["pytest"]
        _, colons, names = failed["saved"]["test"].partition("::")
        words.append(self._from_start(failed["path"]) + colons + names)
        for name, option in _KEPT_OPTIONS.items():
            value = getattr(config.option, name, None)
            if value and (name, value) != ("importmode", "prepend"):
                for each in value if isinstance(value, list) else [value]:
                    words.append(option if each is True else f"{option}{each}")
        if getattr(config.option, "numprocesses", None):
            words.append("-n0")
        words.append(f"--torchguard-replay={self._from_start(states)}")
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)

    def _from_start(self, path: str) -> str:
        """Relative to where pytest was started, if it lies below."""
        return path.removeprefix(os.path.join(str(self._config.invocation_params.dir), ""))


def _last_seed(draw: UnseededDraw) -> str:
    if not draw["is_seeded"]:
        return "No seed had been set."
    where = f"at {Place(*draw['place'])}" if draw["place"] else "at a line that was not seen"
    who = " by a plugin" if draw["by_plugin"] else ""
    return f"The last seed was {draw['seed'] or 'a random one'}, set{who} {where}."


def _consequence(draws: list[UnseededDraw]) -> str:
    if any(draw["seed"] is None for draw in draws):
        return "So it gets other numbers in every run, and may fail only now and then."
    if all(draw["by_plugin"] for draw in draws):
        return "So it gets other numbers whenever the plugin chooses another seed."
    return "So its numbers depend on what ran before it, and alone or in another order it may pass."

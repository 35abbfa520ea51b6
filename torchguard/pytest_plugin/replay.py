"""`--torchguard-replay`: runs one test with the generator states that it had when it failed."""

from collections.abc import Callable, Collection
from typing import Any

import pytest

from torchguard.guard.testing.draws import DrawWatch, Stretch
from torchguard.pytest_plugin.descriptions import plain_id
from torchguard.pytest_plugin.states_file import cannot_replay, checksum, read_states
from torchguard.report.printable import printable


class Replay:
    def __init__(self, path: str, watch: DrawWatch) -> None:
        self._path, self._watch, self._saved = path, watch, read_states(path)
        self._wanted: dict[str, Any] = {}
        """The latest states, for a generator that is still to be imported."""
        self._refusal: str | None = None
        self._item: pytest.Item | None = None
        self._drew_otherwise = self._has_failed = self._is_repeated = self._has_run = False
        watch.on_import = self._load_imported

    def begin(self, key: str) -> Callable[[Stretch], None] | None:
        """Load the states for an import, a fixture or the test. The result is for its end."""
        if (saved := self._saved["stretches"].get(key)) is None:
            return None
        around = self._watch.as_json() if saved["ran_earlier"] else {}
        self._wanted = saved["start"]
        self._load(self._wanted)

        def finish(stretch: Stretch) -> None:
            end = self._watch.as_json(stretch.end)
            if self._item and any(checksum(end.get(n)) != then for n, then in saved["end"].items()):
                self._drew_otherwise = True
            self._load(around)

        return finish

    def pytest_configure(self, config: pytest.Config) -> None:
        if getattr(config.option, "numprocesses", None):
            raise pytest.UsageError("torchguard: a replay runs in one process. Add -n0")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        test = self._saved["test"]
        self._item = next((item for item in items if plain_id(item) == test), None)
        if self._item is None:
            cause = f"it is for {printable(test)}, which is not among the collected tests"
            raise cannot_replay(self._path, cause)
        if others := [item for item in items if item is not self._item]:
            config.hook.pytest_deselected(items=others)
        items[:] = [self._item]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_run = True
        self._has_failed |= report.failed
        if self._refusal:
            raise cannot_replay(self._path, self._refusal)
        is_over = report.when == "teardown" and not (self._has_failed or self._is_repeated)
        if is_over and self._drew_otherwise and self._item:
            # The first run has filled the caches, as earlier tests had in the suite.
            self._drew_otherwise, self._is_repeated = False, True
            self._item.session.items.append(self._item)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._refusal or not self._has_run:
            return
        lines = [
            f"{self._saved['test']} started from the generator states that it had in the suite."
        ]
        if self._is_repeated:
            lines.append(
                "It drew more or fewer numbers than there, as when a cache is empty, and passed."
                " So it was run a second time, from the same states."
            )
        if self._drew_otherwise:
            lines.append("In the end it drew more or fewer numbers than in the suite.")
        if not self._has_failed:
            lines.append(
                "It did not fail. Unless you have changed the code, the failure needs something"
                " else from the suite, such as an object or a file that an earlier test left."
            )
        terminalreporter.section("torchguard: replay")
        for line in lines:
            terminalreporter.line(printable(line))

    def _load_imported(self, names: Collection[str]) -> None:
        self._load({name: state for name, state in self._wanted.items() if name in names})

    def _load(self, states: dict[str, Any]) -> None:
        try:
            self._watch.load(states)
        except (TypeError, ValueError, RuntimeError) as error:
            # Raised here, it would look like the test's own failure.
            self._refusal = f"its states do not fit this Python, numpy, torch or machine: {error}"

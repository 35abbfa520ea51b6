"""pytest hooks that tell the guard when each collection, test and fixture starts and ends."""

from collections.abc import Generator
from contextlib import ExitStack
from functools import partial
from typing import Any

import pytest

from torchguard.guard.testing.periods import Period, Treatment, Turn
from torchguard.guard.testing.suite import Suite
from torchguard.model.errors import ConfigError
from torchguard.model.rules.registry import known_rules
from torchguard.model.rules.waivers import allow
from torchguard.pytest_plugin import descriptions

__tracebackhide__ = True
"""The failures that pass through these wrappers are not theirs."""

_LEAK = "leaked-flag"

Wrapper = Generator[None, Any, Any]


class LifecycleHooks:
    def __init__(self, suite: Suite, marker: str) -> None:
        self._suite, self._marker = suite, marker
        self._open: dict[object, Period] = {}
        """By the node that stands for the scope: a test, class, module, package or the session."""
        self._test = ""
        self._ending: pytest.Item | None = None
        self._waivers = ExitStack()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        if not isinstance(collector, pytest.File):
            return (yield)
        period = self._open[collector] = Period(is_collection=True, modes="keep")
        self._suite.begin(Turn(period, descriptions.of_module(collector)))
        try:
            return (yield)
        finally:
            self._close(collector)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        self._test = item.nodeid
        period = self._open[item] = Period()
        self._suite.begin(Turn(period, descriptions.of_test(item)))
        # Failing before the `yield` would skip the set-up that other plugins' teardowns rely on.
        mistake = self._apply_marker(item)
        result = yield
        if mistake:
            pytest.fail(mistake, pytrace=False)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Wrapper:
        self._ending = item
        try:
            return (yield)
        finally:
            self._ending = None
            self._close(item)
            self._waivers.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Wrapper:
        node, suite = request.node, self._suite
        if node not in self._open:
            # No test follows the session's fixtures, which often choose the thread count.
            self._open[node] = Period(modes="keep" if node is request.session else "report")
            # Finalizers run last to first, so this follows those of every fixture of the scope.
            node.addfinalizer(partial(self._close, node))
        turn = Turn(self._open[node], descriptions.of_fixture(fixturedef, node, self._test))
        request.addfinalizer(partial(suite.end, turn))
        suite.begin(turn)
        try:
            return (yield)
        finally:
            suite.end(turn)
            request.addfinalizer(partial(self._begin_teardown, node, turn))

    def _begin_teardown(self, node: object, turn: Turn) -> None:
        # A wider scope's teardown must not hide, or be blamed for, the leak of its last test.
        if self._ending not in (None, node):
            self._close(self._ending)
        self._suite.begin(turn)

    def _close(self, node: Any) -> None:
        if period := self._open.pop(node, None):
            period.leaks = self._marked(node, _LEAK) or period.leaks
            if period.modes != "keep":
                period.modes = self._marked(node, "leaked-mode") or period.modes
            self._suite.close(period)

    def _marked(self, node: Any, rule: str) -> Treatment | None:
        for marker in node.iter_markers(self._marker):
            if rule in (marker.args or (rule,)):
                return "keep" if marker.kwargs.get("keep") else "restore"
        return None

    def _apply_marker(self, item: pytest.Item) -> str | None:
        """Waive the other rules for this test. Returns what is wrong with the marker."""
        for marker in item.iter_markers(self._marker):
            if unknown := marker.kwargs.keys() - {"keep"}:
                return (
                    f'{marker.name}: unknown keyword "{min(unknown)}"; it takes rule ids, and keep'
                )
            try:
                rules = known_rules(map(str, marker.args)) - {_LEAK}
            except ConfigError as error:
                return f"{marker.name}: {error}"
            if rules:
                self._waivers.enter_context(allow(*rules))
        return None

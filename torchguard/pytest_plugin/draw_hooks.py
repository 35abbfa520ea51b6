"""pytest hooks that note the generator states with which each import, fixture and test starts.

A failed test's report takes them along, so that they reach xdist's main process too.
"""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pytest

from torchguard.guard.faults import FaultBarrier
from torchguard.guard.testing.draws import DrawWatch, Stretch
from torchguard.process.unpatched import json
from torchguard.pytest_plugin.descriptions import plain_id
from torchguard.pytest_plugin.draw_summary import FailedTest, UnseededDraw
from torchguard.pytest_plugin.replay import Replay
from torchguard.pytest_plugin.states_file import SavedStretch, checksum

__tracebackhide__ = True

_Wrapper = Generator[None, Any, Any]


class DrawHooks:
    def __init__(self, watch: DrawWatch, faults: FaultBarrier, replay: Replay | None) -> None:
        self._watch, self._surviving_faults, self._replay = watch, faults, replay
        self._imports: dict[object, Stretch] = {}
        self._fixtures: dict[pytest.FixtureDef[Any], Stretch] = {}
        """Those that are set up now, and have used a generator."""
        self._of_test: dict[Stretch, str | None] = {}
        """What has run for the present test, each with its fixture's name."""
        self._starting = ExitStack()
        self._startup = self._starting.enter_context(self._stretch("start of pytest"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        self._starting.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> _Wrapper:
        if not isinstance(collector, pytest.File | pytest.Class):
            return (yield)
        with self._stretch(f"collection of {plain_id(collector)}") as stretch:
            report = yield
        if stretch.touched:
            self._imports[collector] = stretch
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Wrapper:
        self._of_test = {}
        self._watch.begin_test(self._used_by(item))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> _Wrapper:
        # A fixture may override, and use, another of the same name.
        home = (getattr(fixturedef.func, name, "") for name in ("__module__", "__qualname__"))
        with self._stretch(f"fixture {fixturedef.argname} ({'.'.join(map(str, home))})") as stretch:
            self._of_test[stretch] = fixturedef.argname
            result = yield
        if stretch.touched:
            self._fixtures[fixturedef] = stretch
            request.addfinalizer(partial(self._fixtures.pop, fixturedef, None))
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Wrapper:
        # No hook is sure to come between those of plugins that seed and the test itself.
        run, earlier = item.runtest, vars(item).get("runtest")

        def runtest() -> Any:
            with self._stretch("test") as stretch:
                self._of_test[stretch] = None
                return run()

        vars(item)["runtest"] = runtest
        try:
            return (yield)
        finally:
            vars(item).pop("runtest", None)
            if earlier:
                vars(item)["runtest"] = earlier

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> _Wrapper:
        report = yield
        if report.failed and not self._replay:
            with self._surviving_faults:
                if failed := self._explain(item):
                    report.torchguard_draws = json.dumps(failed)
        return report

    @contextmanager
    def _stretch(self, key: str) -> Iterator[Stretch]:
        finish = self._replay.begin(key) if self._replay else None
        stretch = self._watch.begin(key)
        try:
            yield stretch
        finally:
            self._watch.end(stretch)
            if finish:
                finish(stretch)

    def _used_by(self, item: pytest.Item) -> dict[Stretch, str | None]:
        # The request also knows those that were asked for by `getfixturevalue`.
        asker = getattr(item, "_request", None) or item
        names = getattr(asker, "fixturenames", ()) if self._fixtures else ()
        return {s: f.argname for f, s in self._fixtures.items() if f.argname in names}

    def _explain(self, item: pytest.Item) -> FailedTest | None:
        self._watch.look()  # A subtest fails while its test goes on.
        used = self._used_by(item) | self._of_test
        draws: dict[str, UnseededDraw] = {}
        for stretch, fixture in used.items():
            for name, seed in stretch.unseeded.items():
                draws.setdefault(
                    name,
                    {
                        "generator": name,
                        "fixture": fixture,
                        "is_seeded": seed is not None,
                        "seed": seed.value if seed else None,
                        "place": (seed.place.path, seed.place.line)
                        if seed and seed.place
                        else None,
                        "by_plugin": bool(seed and seed.by_plugin),
                    },
                )
        if not draws:
            return None
        imports = [self._startup, *filter(None, map(self._imports.get, item.listchain()))]
        stretches = {
            stretch.key: self._saved(stretch, stretch in used and stretch not in self._of_test)
            for stretch in (*imports, *used)
            if stretch.touched or stretch.key == "test"
        }
        return {
            "path": str(item.path),
            "draws": list(draws.values()),
            "saved": {"test": plain_id(item), "stretches": stretches},
        }

    def _saved(self, stretch: Stretch, ran_earlier: bool) -> SavedStretch:
        end = self._watch.as_json(stretch.end)
        return {
            "start": self._watch.as_json(stretch.start),
            "end": {name: checksum(end[name]) for name in stretch.unseeded if name in end},
            "ran_earlier": ran_earlier,
        }

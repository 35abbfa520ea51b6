"""The section at the end of pytest's output, and the exit status. Under xdist, of all workers."""

from collections.abc import Iterator
from typing import Any

import pytest

from torchguard.guard.testing.suite import Suite
from torchguard.model.errors import ToolError
from torchguard.model.findings import Finding, Place
from torchguard.model.record import Found
from torchguard.model.unpatched import json
from torchguard.records.baseline import Baseline, Coverage, load_baseline
from torchguard.report.counts import counted
from torchguard.report.printable import printable

_LEAK = "leaked-flag"
_MODE = "leaked-mode"
_MESSAGES_PER_PLACE = 5


class LeakSummary:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._earlier = {found["id"] for found in suite.policy.recorder.findings()}
        self._findings: dict[tuple[str, int, str], dict[str, Found]] = {}
        """The lines to show, each once: every worker collects, and finds, the same."""
        self._leaks: set[tuple[object, ...]] = set()
        self._saw_torch = False
        self._known = 0
        self._baseline: Baseline | None = None
        self._baseline_error: ToolError | None = None
        if path := suite.policy.config.baseline:
            try:
                self._baseline = load_baseline(path)
                suite.policy.known |= frozenset(self._baseline.lines())
            except ToolError as error:
                self._baseline_error = error

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).get("torchguard"):
            self._add(*json.loads(sent))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        recorded = self._suite.policy.recorder.findings()
        others = (f for f in recorded if f["rule"] != _LEAK and f["id"] not in self._earlier)
        leaks = self._suite.leaks
        own = ([*leaks.values(), *others], list(leaks), self._suite.finder is not None)
        self._add(*own)
        if hasattr(session.config, "workeroutput"):
            # As JSON, since xdist cannot send the stand-ins for a name's non-UTF-8 bytes.
            session.config.workeroutput["torchguard"] = json.dumps(own)
            return
        self._drop_known()
        if self._fails_run() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        fails = self._fails_run()
        if self._findings:
            terminalreporter.section("torchguard", red=fails, yellow=not fails)
        for _, by_message in sorted(self._findings.items()):
            for line in _describe([found for _, found in sorted(by_message.items())]):
                terminalreporter.line(printable(line))
        if error := self._baseline_error:
            terminalreporter.line(printable(f"torchguard: error: {error}"), red=True)
        terminalreporter.line(f"torchguard: {self._last_line()}", red=fails, bold=fails)

    def _add(self, findings: list[Found], leaks: list[Any], saw_torch: bool) -> None:
        self._leaks.update(map(tuple, leaks))
        self._saw_torch |= saw_torch
        for found in findings:
            key = found["path"], found["line"], found["rule"]
            self._findings.setdefault(key, {}).setdefault(found["message"], found)

    def _drop_known(self) -> None:
        if not self._baseline:
            return
        places = sorted(self._findings)
        firsts = (next(iter(self._findings[place].values())) for place in places)
        findings = [
            Finding(f["rule"], "", f["path"], f["line"], source=f["source"]) for f in firsts
        ]
        new = self._baseline.unlisted(findings, Coverage(lambda path, rule: False, "pytest"))
        self._known = len(places) - len(new)
        self._findings = {places[index]: self._findings[places[index]] for index in new}
        self._leaks = {leak for leak in self._leaks if (*leak[:2], _LEAK) in self._findings}

    def _fails_run(self) -> bool:
        return self._suite.policy.mode == "block" and bool(self._leaks)

    def _last_line(self) -> str:
        if not self._saw_torch:
            return "nothing was guarded, since torch was never imported"
        leaks = len(self._leaks)
        new = "new " if self._known else ""
        text = f"{counted(leaks, f'{new}leak')}, restored" if leaks else f"no {new}leaks"
        if modes := sum(len(found) for key, found in self._findings.items() if key[2] == _MODE):
            text += f"; {counted(modes, 'mode change')}, restored"
        if others := sum(rule not in (_LEAK, _MODE) for _, _, rule in self._findings):
            text += f"; {counted(others, 'other finding')}"
        if self._known:
            text += f"; {self._known:,} known from the baseline"
        if leaks:
            text += ". This fails the run" if self._fails_run() else ". The mode is warn"
        return text


def _describe(findings: list[Found]) -> Iterator[str]:
    """The findings of one rule at one place."""
    first, *others = findings
    yield f"{Place(first['path'], first['line'])}: {first['message']}  [{first['rule']}]"
    if first["source"]:
        yield f"    {first['source']}"
    for related in first["related"]:
        yield f"  {Place(related['path'], related['line'])}: {related['message']}"
    for found in others[: _MESSAGES_PER_PLACE - 1]:
        yield f"  also: {found['message']}"
    if len(findings) > _MESSAGES_PER_PLACE:
        yield f"  and {len(findings) - _MESSAGES_PER_PLACE:,} more"
    yield f"  {first['fix']}"
    yield ""

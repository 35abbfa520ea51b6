"""Prints torchguard's section of pytest's summary and sets the exit status, xdist included."""

from collections.abc import Iterator, Sequence
from typing import Any

import pytest

from torchguard.guard.testing.suite import Suite
from torchguard.model.errors import ToolError
from torchguard.model.findings import Finding, Place
from torchguard.process.unpatched import json
from torchguard.pytest_plugin.run_record import RunRecord, Shown, read_baseline
from torchguard.records.baseline import Baseline, Coverage
from torchguard.report.counts import counted
from torchguard.report.printable import printable

_LEAK = "leaked-flag"
_MODE = "leaked-mode"
_MESSAGES_PER_PLACE = 5
_TELL_PID = "import os; channel.send(os.getpid())"


class LeakSummary:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._earlier = {found["id"] for found in suite.policy.recorder.findings()}
        self._findings: dict[tuple[str, int, str], dict[str, Shown]] = {}
        """The lines to show, each once: every worker collects, and finds, the same."""
        self._record = RunRecord(suite.policy.recorder.run_folder)
        self._losses: list[str] = []
        self._saw_torch = False
        self._known = 0
        self._baseline: Baseline | None = None
        self._baseline_error: ToolError | None = None
        if path := suite.policy.config.baseline:
            try:
                self._baseline = read_baseline(path)
                suite.policy.known |= frozenset(self._baseline.lines())
            except ToolError as error:
                self._baseline_error = error

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # A worker that crashes sends nothing, and is known in the record only by this.
        node.torchguard_pid = node.gateway.remote_exec(_TELL_PID).receive()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).get("torchguard"):
            self._add(*json.loads(sent))
        elif recorded := self._record.of_process(getattr(node, "torchguard_pid", 0)):
            self._add(*recorded)
        else:
            self._losses.append(f"Worker {node.gateway.id} crashed, and its record is not here")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        recorded = self._suite.policy.recorder.findings()
        others = (f for f in recorded if f["rule"] != _LEAK and f["id"] not in self._earlier)
        own = ([*self._suite.leaks.values(), *others], self._suite.finder is not None)
        self._add(*own)
        if hasattr(session.config, "workeroutput"):
            # As JSON, since xdist cannot send the stand-ins for a name's non-UTF-8 bytes.
            session.config.workeroutput["torchguard"] = json.dumps(own)
            return
        if self._saw_torch:
            self._losses += self._record.losses()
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
        for loss in self._losses:
            terminalreporter.line(printable(f"torchguard: warning: {loss}"), yellow=True)
        if error := self._baseline_error:
            terminalreporter.line(printable(f"torchguard: error: {error}"), red=True)
        terminalreporter.line(f"torchguard: {self._last_line()}", red=fails, bold=fails)

    def _add(self, findings: Sequence[Shown], saw_torch: bool) -> None:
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

    def _count(self, rule: str) -> int:
        return sum(len(found) for key, found in self._findings.items() if key[2] == rule)

    def _fails_run(self) -> bool:
        return self._suite.policy.mode == "block" and bool(self._count(_LEAK))

    def _last_line(self) -> str:
        if not (self._saw_torch or self._losses):
            return "nothing was guarded, since torch was never imported"
        leaks = self._count(_LEAK)
        new = "new " if self._known else ""
        text = f"{counted(leaks, f'{new}leak')}, restored" if leaks else f"no {new}leaks"
        if modes := self._count(_MODE):
            text += f"; {counted(modes, 'mode change')}, restored"
        if others := sum(rule not in (_LEAK, _MODE) for _, _, rule in self._findings):
            text += f"; {counted(others, 'other finding')}"
        if self._known:
            text += f"; {self._known:,} known from the baseline"
        if self._losses:
            text += "; some findings may have been lost"
        if leaks:
            text += ". This fails the run" if self._fails_run() else ". The mode is warn"
        return text


def _describe(findings: Sequence[Shown]) -> Iterator[str]:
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

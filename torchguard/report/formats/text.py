"""Renders a report as text for the terminal."""

from collections.abc import Iterator, Sequence

from torchguard.model.findings import Finding, Occurrence, Place
from torchguard.records.timeline import EndState, HeldValue
from torchguard.report.counts import counted, ranges
from torchguard.report.formats import wording
from torchguard.report.formats.coverage import coverage
from torchguard.report.formats.styled import Text, joined, source_lines, styled
from torchguard.report.result import Report, Run

CALLERS = 3
STATES_SHOWN = 4
ROWS_SHOWN = 12


def render(report: Report, *, colour: bool) -> str:
    return joined(_lines(report), colour=colour)


def _lines(report: Report) -> Iterator[Text]:
    findings = report.ordered()
    if report.run:
        yield from _heading(report.run)
        yield styled()
    for finding in findings:
        yield from _finding(finding)
        yield styled()
    yield from _states(report.run.states if report.run else ())
    for caveat in report.caveats():
        yield styled(("warning: ", "bold yellow"), caveat)
    if report.baseline:
        known, fixed = report.baseline.known, report.baseline.fixed
        hint = " --update-baseline drops the fixed ones." if fixed else ""
        yield styled(f"Baseline: {len(findings):,} new, {known:,} known, {fixed:,} fixed.{hint}")
    yield from (styled((f"{label}: {text}", "dim")) for label, text in coverage(report))
    yield from _summary(findings, report)


def _heading(run: Run) -> Iterator[Text]:
    facts = [wording.processes(run)]
    if len(run.ranks) > 1:
        facts.append(counted(len(run.ranks), "rank"))
    if run.launch:
        command = wording.command(run.launch)
        yield styled("Run of ", (command, "bold"), f", started {wording.clock(run.launch.time)}")
        facts.append(f"mode {run.launch.mode}")
    if run.guarded:
        switches = counted(len(run.switches), "flag")
        facts.append(f"{switches} guarded on torch {', '.join(run.torch_versions)}")
    if run.launch and run.launch.run:
        facts.append(f"run {run.launch.run}")
    yield styled((", ".join(facts), "dim"))


def _finding(finding: Finding) -> Iterator[Text]:
    seen = finding.occurrence
    label = wording.label(finding)
    yield styled(
        (f"{finding.where}: ", "bold"),
        (f"{label}: ", "bold yellow" if label == "warning" else "bold red"),
        finding.message,
        (f"  [{finding.rule}]", "cyan"),
    )
    yield from source_lines(finding.source, finding.line)
    if finding.fix:
        yield styled(("  fix:  ", "green"), finding.fix)
    for place in finding.related:
        yield styled(("  note: ", "blue"), f"{place}: {place.message}")
    if seen:
        for frame in _callers(finding, seen):
            yield styled((f"  from: {frame} in {frame.message}", "dim"))
        if spread := _spread(seen):
            yield styled((f"  seen: {spread}", "dim"))


def _callers(finding: Finding, seen: Occurrence) -> list[Place]:
    """The nearest callers, less the finding's own line and Python's import machinery."""
    return [
        frame
        for frame in reversed(seen.stack)
        if (frame.path, frame.line) != (finding.path, finding.line)
        and not frame.path.startswith("<frozen ")
    ][:CALLERS]


def _spread(seen: Occurrence) -> str:
    facts = [counted(seen.count, "time")] if seen.count > 1 else []
    for noun, numbers in (("rank", seen.ranks), ("worker", seen.workers)):
        if numbers:
            facts.append(f"{noun}{'s' if len(numbers) > 1 else ''} {ranges(numbers)}")
    if seen.test:
        facts.append(f"in {seen.test}")
    return "; ".join(facts)


def _states(states: tuple[EndState, ...]) -> Iterator[Text]:
    for state in states[:STATES_SHOWN]:
        yield styled((_state_title(state, among_several=len(states) > 1), "bold"))
        if state.versions:
            versions = ", ".join(f"{name} {version}" for name, version in state.versions)
            yield styled((f"  {versions}; {', '.join(state.devices)}", "dim"))
        yield from (styled((f"  {row}", "dim")) for row in wording.environment_lines(state))
        yield from (styled(f"  {row}") for row in _state_rows(state))
        yield styled()
    if more := len(states[STATES_SHOWN:]):
        yield styled((f"{counted(more, 'more state')}: see --format json or html.", "dim"))
        yield styled()


def _state_title(state: EndState, *, among_several: bool) -> str:
    title = "State at the end" if state.is_exact else "State as far as it was recorded"
    if state.ranks:
        return f"{title}, {'ranks' if state.ranks[1:] else 'rank'} {ranges(state.ranks)}"
    return f"{title}, in {counted(state.processes, 'process')}" if among_several else title


def _state_rows(state: EndState) -> Iterator[str]:
    varies = " (differs between processes)" if state.seeds_differ else ""
    for seed in state.seeds[:ROWS_SHOWN]:
        devices = seed.subject.replace("all", "every device")
        number = "of many values" if seed.value is None else seed.value
        yield f"seed {number}{varies} on {devices}, {_origin(seed)}{wording.latest(seed, state)}"
    if state.is_exact and not state.seeds:
        yield f"not seeded: torch picked {state.initial_seed}"
    for switch in state.switches:
        default = wording.value(switch.default, switch.subject)
        usual = " (the default)" if switch.value == switch.default else f" (default {default})"
        yield f"{_assignment(switch)}{'' if switch.default is None else usual}, {_origin(switch)}"
    yield from wording.shared_settings(state)
    if state.is_exact:
        yield f"every {'other ' if state.switches else ''}flag at torch's default"
    for switch in state.scoped[:ROWS_SHOWN]:
        yield f"for a while: {_assignment(switch)}, {_origin(switch)}"
    if more := len(state.scoped[ROWS_SHOWN:]):
        yield f"and {counted(more, 'more scope')}"


def _assignment(switch: HeldValue) -> str:
    return f"{switch.subject} = {wording.value(switch.value, switch.subject)}"


def _origin(setting: HeldValue) -> str:
    ground = wording.ground(setting.right)
    if setting.variable:
        return f"set {ground} ({setting.variable})"
    return f"set {ground} at {setting.place}" if setting.place.path else ground


def _summary(findings: Sequence[Finding], report: Report) -> Iterator[Text]:
    run = report.run
    if not findings:
        text, tone = wording.headline(report)
        scope = f" in {counted(report.files, 'file')}" if report.files else ""
        yield styled((f"{text}{scope}.", "bold green" if tone == "clean" else "bold yellow"))
        return
    total = counted(len(findings), "finding") + (
        f" ({counted(report.files, 'file')} checked)" if report.files else ""
    )
    if run:
        total += f": {wording.outcomes(findings)}"
    if run and run.unfinished:
        unfinished = counted(run.unfinished, "process")
        yield styled((f"Counts are lower bounds: {unfinished} recorded no end.", "dim"))
    yield styled(
        (f"{total}.", "bold"), f" For a rule's reasons: torchguard explain {findings[0].rule}"
    )

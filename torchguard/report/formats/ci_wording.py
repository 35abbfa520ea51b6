"""Message text and ordering shared by the CI formats: GitHub, JUnit and SARIF."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchguard.model.findings import Finding
from torchguard.report.counts import counted
from torchguard.report.formats import wording
from torchguard.report.printable import printable
from torchguard.report.result import Report


def level(finding: Finding) -> str:
    return "warning" if finding.occurrence and not finding.occurrence.blocked else "error"


def by_importance(findings: Sequence[Finding]) -> list[int]:
    """Their indices, for a service that shows only some: errors first, and the rules in turns."""
    turns: Counter[tuple[str, str]] = Counter()
    places = []
    for finding in findings:
        turns[kind := (level(finding), finding.rule)] += 1
        places.append((level(finding) != "error", turns[kind]))
    return sorted(range(len(findings)), key=places.__getitem__)


def details(finding: Finding) -> Iterator[str]:
    """The lines that follow a finding's message. They are not yet printable."""
    if finding.source.strip():
        yield f"Source: {finding.source.strip().expandtabs(4)}"
    if finding.fix:
        yield f"Fix: {finding.fix}"
    yield from (f"Note: {place}: {place.message}" for place in finding.related)
    if finding.occurrence:
        yield seen(finding)


def seen(finding: Finding) -> str:
    """What a run adds to a finding; empty for a static one."""
    if (occurrence := finding.occurrence) is None:
        return ""
    outcome = "Blocked" if occurrence.blocked else "Let through"
    facts = [f"{outcome} {counted(occurrence.count, 'time')}"]
    for noun, numbers in (("rank", occurrence.ranks), ("worker", occurrence.workers)):
        if numbers:
            facts.append(counted(len(numbers), noun) if numbers[1:] else f"{noun} {numbers[0]}")
    if occurrence.test:
        facts.append(f"in {occurrence.test}")
    return "; ".join(facts)


def other_caveats(report: Report) -> list[str]:
    """The caveats other than unchecked files, which each format places itself."""
    return replace(report, problems=(), files=None if report.problems else report.files).caveats()


def summary(report: Report) -> str:
    if report.checked_nothing and not report.findings:
        return "Nothing was checked"
    total = counted(len(report.findings), "new finding" if report.baseline else "finding")
    if report.files:
        total += f" in {counted(report.files, 'file')}"
    if report.run:
        total += f" in {counted(report.run.processes, 'process')}"
    if report.baseline:
        total += f"; {report.baseline.known:,} known, {report.baseline.fixed:,} fixed"
    return f"{total}; some may have been lost" if report.may_lack_findings else total


def run_name(report: Report) -> str:
    """Empty where no run is shown."""
    if not (launch := report.run and report.run.launch):
        return ""
    return printable(
        f"Run {launch.run} of {wording.command(launch)}, started {wording.clock(launch.time)}"
    )

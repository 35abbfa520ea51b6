"""Filters out the findings that baseline files already list, and counts known and fixed ones."""

from collections.abc import Iterable, Sequence

from torchguard.model.findings import Finding
from torchguard.records.baseline import Baseline, Coverage
from torchguard.report.result import BaselineCounts


def compare(
    baselines: Sequence[Baseline], findings: Iterable[Finding], coverage: Coverage
) -> tuple[tuple[Finding, ...], BaselineCounts]:
    """The findings that no baseline lists, and the count of the others."""
    ordered = sorted(findings, key=lambda f: (f.path, f.cell or 0, f.line))
    new = set(range(len(ordered))).intersection(*(b.unlisted(ordered, coverage) for b in baselines))
    fixed = sum(baseline.fixed(ordered, coverage) for baseline in baselines)
    return tuple(ordered[i] for i in sorted(new)), BaselineCounts(len(ordered) - len(new), fixed)

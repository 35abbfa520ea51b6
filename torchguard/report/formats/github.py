"""Renders a report as GitHub Actions annotations."""

import re
from collections import Counter
from collections.abc import Iterator

from torchguard.model.findings import Finding
from torchguard.report.formats import ci_wording
from torchguard.report.formats.repository import Repository, RepositoryPlace
from torchguard.report.printable import printable
from torchguard.report.result import Report, could_not_check

_SHOWN = 10
"""Of each level, a step shows the first so many annotations. Its log has the others too."""
_IN_MESSAGE = re.compile(r"[%\r\n]")
_IN_PROPERTY = re.compile(r"[%\r\n:,]")


def render(report: Report, *, colour: bool) -> str:
    return "".join(f"{line}\n" for line in _lines(report))


def _lines(report: Report) -> Iterator[str]:
    repository, ordered = Repository(), report.ordered()
    unchecked = [
        _command("error", "torchguard", could_not_check(place), repository.spot(place))
        for place in report.problems
    ]
    level = "error" if report.may_lack_findings else "warning"
    caveats = [_command(level, "torchguard", caveat) for caveat in ci_wording.other_caveats(report)]
    findings = [_annotation(finding, repository) for finding in ordered]
    commands = [*findings, *unchecked, *caveats]
    totals = Counter(command.split()[0].lstrip(":") for command in commands)
    if crowded := [f"{_SHOWN} of {n:,} {kind}s" for kind, n in totals.items() if n > _SHOWN]:
        # That the findings are not the whole story must show, but not take all the room.
        commands = [
            *caveats[:2],
            *unchecked[:1],
            *(findings[index] for index in ci_wording.by_importance(ordered)),
            *unchecked[1:],
            *caveats[2:],
        ]
        words = f"GitHub shows only {' and '.join(crowded)}. The log of this step has them all"
        yield _command("notice", "torchguard", words)
    yield from commands
    # The runner takes its older form of command from anywhere in a line.
    name = ci_wording.run_name(report).replace("##[", "## [")
    yield f"torchguard: {ci_wording.summary(report)}{name and '. '}{name}"


def _annotation(finding: Finding, repository: Repository) -> str:
    spot, _ = repository.anchor(finding)
    # The job's log shows only the message, so that names the place too.
    words = "\n".join([f"{finding.where}: {finding.message}", *ci_wording.details(finding)])
    return _command(ci_wording.level(finding), f"torchguard ({finding.rule})", words, spot)


def _command(level: str, title: str, message: str, spot: RepositoryPlace | None = None) -> str:
    properties: dict[str, object] = {}
    if spot and spot.is_own:
        properties["file"] = spot.path
        if spot.line:
            properties["line"] = spot.line
        if spot.line and spot.span:
            properties["endLine"] = spot.span.end_line
            # GitHub takes columns only within one line.
            if spot.span.end_line == spot.line:
                properties |= {"col": spot.span.column, "endColumn": spot.span.end_column}
    properties["title"] = title
    listed = ",".join(f"{key}={_escaped(str(v), _IN_PROPERTY)}" for key, v in properties.items())
    return f"::{level} {listed}::{_escaped(message, _IN_MESSAGE)}"


def _escaped(text: str, special: re.Pattern[str]) -> str:
    return printable(special.sub(lambda match: f"%{ord(match[0]):02X}", text))

"""Workflow commands, which GitHub Actions shows as annotations."""

import re
from collections.abc import Iterator

from torchguard.report.formats import ci_words
from torchguard.report.formats.repository import Repository, Spot
from torchguard.report.printable import printable
from torchguard.report.result import Report, could_not_check

_IN_MESSAGE = re.compile(r"[%\r\n]")
_IN_PROPERTY = re.compile(r"[%\r\n:,]")


def render(report: Report, *, colour: bool) -> str:
    return "".join(f"{line}\n" for line in _lines(report))


def _lines(report: Report) -> Iterator[str]:
    repository = Repository()
    for finding in report.ordered():
        spot, _ = repository.anchor(finding)
        # The job's log shows only the message, so that names the place too.
        words = "\n".join([f"{finding.where}: {finding.message}", *ci_words.details(finding)])
        yield _command(ci_words.level(finding), f"torchguard ({finding.rule})", words, spot)
    for place in report.problems:
        yield _command("error", "torchguard", could_not_check(place), repository.spot(place))
    for caveat in ci_words.other_caveats(report):
        yield _command("error" if report.may_lack_findings else "warning", "torchguard", caveat)
    # The runner takes its older form of command from anywhere in a line.
    name = ci_words.run_name(report).replace("##[", "## [")
    yield f"torchguard: {ci_words.summary(report)}{name and '. '}{name}"


def _command(level: str, title: str, message: str, spot: Spot | None = None) -> str:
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

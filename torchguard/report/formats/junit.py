"""Renders a report as JUnit XML, for the test views of CI systems."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from torchguard.model.findings import Finding, Place
from torchguard.report.formats import ci_wording
from torchguard.report.formats.repository import Repository, RepositoryPlace
from torchguard.report.printable import printable
from torchguard.report.result import Report

# XML forbids these too, even as character references.
_NONCHARACTER = re.compile(r"[\ufffe\uffff]")
_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report, *, colour: bool) -> str:
    cases = list(_cases(report))
    _number_duplicates(cases)
    outcomes = Counter(child.tag for case in cases for child in case)
    totals = {"tests": str(len(cases))} | {key: str(outcomes[tag]) for key, tag in _TOTALS.items()}
    root = Element("testsuites", {"name": "torchguard"} | totals)
    suite = SubElement(root, "testsuite", {"name": _suite_name(report)} | totals)
    if name := ci_wording.run_name(report):
        SubElement(SubElement(suite, "properties"), "property", name="run", value=_text(name))
    suite.extend(cases)
    SubElement(suite, "system-out").text = ci_wording.summary(report)
    if caveats := ci_wording.other_caveats(report):
        SubElement(suite, "system-err").text = _body(caveats)
    indent(root)
    # As ASCII, it is what it declares in any terminal's encoding.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "us-ascii").decode()}\n'


def _suite_name(report: Report) -> str:
    return "torchguard report" if report.run else "torchguard check"


def _cases(report: Report) -> Iterator[Element]:
    repository = Repository()
    for finding in report.ordered():
        case = _case(f"{finding.rule} at {finding.where}", repository.anchor(finding)[0])
        _outcome(case, "failure", finding.rule, finding.message, _description(finding))
        yield case
    for place in report.problems:
        case = _case(f"could not check {place}", repository.spot(place))
        _outcome(case, "error", "unchecked", place.message, [f"{place}: {place.message}"])
        yield case
    whole = Element("testcase", classname="torchguard", name=_suite_name(report))
    if report.may_lack_findings:
        kind = "unguarded" if report.checked_nothing else "incomplete"
        _outcome(whole, "error", kind, "Findings may have been lost", report.caveats())
    elif report.findings:
        return
    elif report.checked_nothing:
        SubElement(whole, "skipped", message=ci_wording.summary(report))
    yield whole


def _description(finding: Finding) -> Iterator[str]:
    yield f"{finding.where}: {finding.message}"
    yield from ci_wording.details(finding)
    stack: tuple[Place, ...] = finding.occurrence.stack if finding.occurrence else ()
    yield from (f"  at {frame} in {frame.message}" for frame in reversed(stack))


def _case(name: str, spot: RepositoryPlace) -> Element:
    case = Element("testcase", classname=_text(spot.path), name=_text(name))
    if spot.is_own:
        case.set("file", _text(spot.path))
        if spot.line:
            case.set("line", str(spot.line))
    return case


def _outcome(case: Element, tag: str, kind: str, message: str, lines: Iterable[str]) -> None:
    SubElement(case, tag, type=_text(kind), message=_text(message)).text = _body(lines)


def _number_duplicates(cases: Iterable[Element]) -> None:
    """Of cases with one name, some viewers show only one."""
    names: Counter[str] = Counter()
    for case in cases:
        names[name := case.attrib["name"]] += 1
        if names[name] > 1:
            case.set("name", f"{name} ({names[name]})")


def _body(lines: Iterable[str]) -> str:
    return "\n".join(map(_text, lines))


def _text(text: str) -> str:
    return _NONCHARACTER.sub(lambda match: ascii(match[0])[1:-1], printable(text))

"""Renders a report as SARIF 2.1.0, for code scanning."""

import gzip
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, TypeAlias
from urllib.parse import quote

from torchguard.model.findings import Finding, Place
from torchguard.model.rules.explanations import explanation, where_found
from torchguard.model.rules.registry import RULES
from torchguard.model.version import __version__
from torchguard.records.identity import code_of, is_fileless, portable
from torchguard.report.formats import ci_wording
from torchguard.report.formats.repository import Repository, RepositoryPlace
from torchguard.report.printable import printable
from torchguard.report.result import Report, could_not_check

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_ROOT = "%SRCROOT%"
_Json: TypeAlias = dict[str, Any]
# Code scanning shows so many results, and refuses a whole file that is beyond the other two limits.
SHOWN_RESULTS = 5_000
MOST_RESULTS = 25_000
MOST_ZIPPED_BYTES = 9_500_000
"""Short of its 10 MB, since the upload step writes and zips the file anew."""


def render(report: Report, *, colour: bool) -> str:
    room = min(len(report.findings), MOST_RESULTS)
    while True:
        text = _document(report, room)
        size = len(gzip.compress(text.encode(), 6)) if len(text) > MOST_ZIPPED_BYTES else 0
        if size <= MOST_ZIPPED_BYTES or not room:
            return text
        room = int(0.9 * room * MOST_ZIPPED_BYTES / size)


def _document(report: Report, room: int) -> str:
    repository, findings = Repository(), report.ordered()
    rules = list(dict.fromkeys([*RULES, *(finding.rule for finding in findings)]))
    fingerprints = _fingerprints(findings, repository)
    kept = sorted(ci_wording.by_importance(findings)[:room])
    driver = {"name": "torchguard", "version": __version__, "rules": list(map(_descriptor, rules))}
    run: _Json = {
        "tool": {"driver": driver},
        "originalUriBaseIds": {_ROOT: {"uri": _file_uri(os.path.join(repository.root, ""))}},
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {
                "executionSuccessful": not (report.problems or report.may_lack_findings),
                "toolExecutionNotifications": list(_notifications(report, repository, room)),
            }
        ],
        "results": [
            {
                "ruleId": printable(findings[index].rule),
                "ruleIndex": rules.index(findings[index].rule),
                **_result(findings[index], repository),
                "partialFingerprints": fingerprints[index],
            }
            for index in kept
        ],
    }
    if report.baseline:
        run["properties"] = {"baseline": asdict(report.baseline)}
    if name := ci_wording.run_name(report):
        run["invocations"][0]["properties"] = {"run": name}
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _descriptor(rule_id: str) -> _Json:
    if rule_id not in RULES:
        words = {"text": "A rule that this version of torchguard does not know"}
        texts = dict.fromkeys(("shortDescription", "fullDescription", "help"), words)
        return {"id": printable(rule_id), **texts}
    rule = RULES[rule_id]
    only_warns = rule.static is None and rule.runtime == "warn"
    return {
        "id": rule.id,
        "name": rule.id.title().replace("-", ""),
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": explanation(rule.id).what},
        "help": {
            "text": "\n\n".join(_help(rule.id, markdown=False)),
            "markdown": "\n\n".join(_help(rule.id, markdown=True)),
        },
        "defaultConfiguration": {"level": "warning" if only_warns else "error"},
        "properties": {"tags": ["correctness", "pytorch"]},
    }


def _help(rule_id: str, *, markdown: bool) -> Iterator[str]:
    text = explanation(rule_id)
    heading = "## {}" if markdown else "{}:"
    yield from (text.what, text.why, where_found(RULES[rule_id]))
    if text.leaves_alone:
        yield heading.format("Left alone")
        yield "\n".join(f"- {case}" for case in text.leaves_alone)
    for title, example in (("Wrong", text.bad), ("Right", text.good)):
        yield heading.format(title)
        for name, source in example.items():
            code = f"# {name}\n{source.strip()}"
            yield f"```python\n{code}\n```" if markdown else code


def _result(finding: Finding, repository: Repository) -> _Json:
    spot, true_place = repository.anchor(finding)
    lead = f"In {true_place}: {finding.message}" if true_place else finding.message
    fix = finding.fix and f"Fix: {finding.fix}"
    lines = [_text(line) for line in (lead, fix, ci_wording.seen(finding)) if line]
    # Code scanning shows a related place only where the message links to it.
    related = dict(enumerate(finding.related, 1))
    lines += (f"[{_link_text(place.message or str(place))}]({n})" for n, place in related.items())
    properties: _Json = {"source": printable(finding.source.strip())}
    result: _Json = {
        "level": ci_wording.level(finding),
        "message": {"text": "\n".join(lines) or "No message was recorded"},
        # It refuses a whole file for one result without a place, so each has a name and a line.
        "locations": [_location(spot._replace(line=spot.line or 1))],
        "properties": properties,
    }
    if related:
        result["relatedLocations"] = [{"id": n} | _place(p, repository) for n, p in related.items()]
    if finding.cell is not None:
        properties |= {"cell": finding.cell, "cellLine": finding.line}
    if seen := finding.occurrence:
        result["occurrenceCount"] = max(seen.count, 1)
        properties |= {"blocked": seen.blocked, "ranks": seen.ranks, "workers": seen.workers}
        if seen.test:
            properties["test"] = printable(seen.test)
        if seen.stack:
            frames = [{"location": _place(frame, repository)} for frame in reversed(seen.stack)]
            result["stacks"] = [{"frames": frames}]
    return result


def _fingerprints(findings: Sequence[Finding], repository: Repository) -> dict[int, _Json]:
    """By index. Findings with the same file, rule and code are numbered from the top."""
    duplicates: Counter[str] = Counter()
    taken = set()
    found = {}
    for index, finding in sorted(enumerate(findings), key=lambda p: (p[1].cell or 0, p[1].line)):
        key = portable(repository.name(finding.path)), finding.rule, code_of(finding.source)
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]
        duplicates[digest] += 1
        ours = f"{digest}:{duplicates[digest]}"
        spot, _ = repository.anchor(finding)
        alert = spot.path, finding.rule, (githubs := repository.line_hash(spot))
        # Code scanning reads only the first key. Results that agree in it would be one alert,
        # which is worse than the upload step's warning.
        primary = githubs if githubs and alert not in taken else ours
        taken.add(alert)
        found[index] = {"primaryLocationLineHash": primary, "torchguard/v1": ours}
    return found


def _notifications(report: Report, repository: Repository, room: int) -> Iterator[_Json]:
    total = len(report.findings)
    if total > min(room, SHOWN_RESULTS):
        words = (
            f"Of {total:,} findings, this file holds {room:,}, and GitHub's code scanning shows"
            f" {min(room, SHOWN_RESULTS):,}. The other formats hold all; a baseline hides old ones"
        )
        yield {"level": "error" if room < total else "warning", "message": {"text": words}}
    for place in report.problems:
        yield {
            "level": "error",
            "message": {"text": _text(could_not_check(place))},
            "locations": [_location(repository.spot(place))],
        }
    level = "error" if report.may_lack_findings else "warning"
    for caveat in ci_wording.other_caveats(report):
        yield {"level": level, "message": {"text": _text(caveat)}}


def _place(place: Place, repository: Repository) -> _Json:
    message = {"message": {"text": _text(place.message)}} if place.message else {}
    return _location(repository.spot(place)) | message


def _location(spot: RepositoryPlace) -> _Json:
    if os.path.isabs(spot.path):
        artifact = {"uri": _file_uri(spot.path)}
    else:
        base = {} if is_fileless(spot.path) else {"uriBaseId": _ROOT}
        artifact = {"uri": quote(_bytes(spot.path))} | base
    physical: _Json = {"artifactLocation": artifact}
    if spot.line:
        # Without an end column, a region runs to the end of its line.
        physical["region"] = {"startLine": spot.line, "startColumn": 1, "endLine": spot.line}
        if span := spot.span:
            ends = {"endLine": max(span.end_line, spot.line), "endColumn": span.end_column}
            physical["region"] |= {"startColumn": span.column} | ends
    return {"physicalLocation": physical}


def _file_uri(path: str) -> str:
    return "file:///" + quote(_bytes(path.replace(os.sep, "/").lstrip("/")), safe="/:")


def _bytes(path: str) -> bytes:
    try:
        return path.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # A surrogate that stands for no byte.
        return path.encode("utf-8", "backslashreplace")


def _text(text: str) -> str:
    """In a SARIF message, ``{0}`` is a placeholder and ``[words](target)`` a link."""
    return _link_text(text) if "](" in text else _braces_doubled(text)


def _link_text(text: str) -> str:
    return re.sub(r"[\\\[\]]", r"\\\g<0>", _braces_doubled(text))


def _braces_doubled(text: str) -> str:
    return printable(text).replace("{", "{{").replace("}", "}}")

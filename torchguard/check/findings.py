"""Turns one file's diagnostics into findings: applies ignore comments, and reports unused ones."""

import re
from collections.abc import Iterator, Mapping

from torchguard.analysis.checks import CHECKS, UNUSED_IGNORE
from torchguard.analysis.diagnostics import Diagnostic
from torchguard.analysis.silencing import silencing_line
from torchguard.check.decoding import BadSource
from torchguard.check.notebooks import SourceFile
from torchguard.model.findings import Finding, Place, Span
from torchguard.model.rules.ignores import ignore_comment, inline_ignores
from torchguard.model.rules.registry import RULES

_SILENCES_THE_FILE = re.compile(r"(?:[ \t]*(?:#.*)?\n)*?[ \t]*#\s*type:\s*ignore\b(?!\s*\[)")


def findings_in(
    path: str, source: SourceFile, diagnostics: list[Diagnostic], rules: frozenset[str]
) -> list[Finding]:
    if (not diagnostics and UNUSED_IGNORE not in rules) or _SILENCES_THE_FILE.match(source.code):
        return []
    own = inline_ignores(source.code)
    mypys = inline_ignores(source.code, "type") if diagnostics else {}
    lines = source.written.split("\n")
    found = [
        _finding(path, source, lines, diagnostic)
        for diagnostic in diagnostics
        if not silencing_line(diagnostic, own) and not silencing_line(diagnostic, mypys)
    ]
    if UNUSED_IGNORE in rules:
        found += _unused_ignores(path, source, lines, own, diagnostics, rules)
    return found


def problem_in(path: str, source: SourceFile | None, error: BadSource) -> Place:
    return _place(Place(path, error.line, str(error)), source)


def _finding(path: str, source: SourceFile, lines: list[str], found: Diagnostic) -> Finding:
    cell, line = source.locate(found.line)
    code = source.code.split("\n") if source.cells else lines
    start = _characters(code[found.line - 1], found.column)
    end = _characters(code[found.end_line - 1], found.end_column)
    return Finding(
        found.rule,
        found.advice.message,
        path,
        line,
        fix=found.advice.fix,
        source=lines[found.line - 1],
        related=tuple(_place(p, source if p.path == path else None) for p in found.related),
        span=Span(start + 1, line + found.end_line - found.line, end + 1),
        cell=cell,
        repairable=found.repairable,
        subject=found.subject,
    )


def _characters(line: str, offset: int) -> int:
    return len(line.encode(errors="replace")[: max(offset, 0)].decode(errors="ignore"))


def _place(place: Place, source: SourceFile | None) -> Place:
    cell, line = source.locate(place.line) if source else (None, 0)
    return Place(place.path, line, f"cell {cell}: {place.message}", cell) if cell else place


def _unused_ignores(
    path: str,
    source: SourceFile,
    lines: list[str],
    comments: Mapping[int, frozenset[str]],
    diagnostics: list[Diagnostic],
    rules: frozenset[str],
) -> Iterator[Finding]:
    """Only a static rule that ran can be known to have found nothing."""
    for number, named in comments.items():
        *_, comment = ignore_comment().finditer(lines[number - 1])
        used = {d.rule for d in diagnostics if silencing_line(d, {number: named})}
        unused = sorted((named & rules & CHECKS.keys()) - used) + sorted(named - RULES.keys())
        # A comment that names no rule may be there for the guard.
        if not unused or comment[1] is None or UNUSED_IGNORE in named:
            continue
        cell, line = source.locate(number)
        listed = ", ".join(unused)
        yield Finding(
            UNUSED_IGNORE,
            f"This comment silences no finding of {listed}",
            path,
            line,
            fix="Remove the comment" if named == {*unused} else f"Remove {listed} from the comment",
            source=lines[number - 1],
            span=Span(comment.start() + 1, line, comment.end() + 1),
            cell=cell,
        )

"""Drops the plugin's findings that the baseline file already lists, counting as `check` does."""

import re

from torchguard.analysis.diagnostics import Diagnostic
from torchguard.analysis.silencing import silencing_line
from torchguard.analysis.tree.outline import Outline
from torchguard.model.findings import Finding
from torchguard.model.rules.ignores import inline_ignores
from torchguard.records.baseline import Baseline, Coverage


def not_accepted(
    diagnostics: list[Diagnostic], outline: Outline, baseline: Baseline | None
) -> list[Diagnostic]:
    if not (diagnostics and outline.source and baseline and baseline.entries):
        return diagnostics
    # What a `# type: ignore` silences uses up no entry. mypy still gets it, or would call the
    # comment unused.
    comments = inline_ignores(outline.source, "type")
    ignored = [found for found in diagnostics if silencing_line(found, comments)]
    counted = [found for found in diagnostics if not silencing_line(found, comments)]
    counted.sort(key=lambda found: found.line)
    path, lines = outline.tree.path, re.split(r"\r\n?|\n", outline.source)
    findings = [Finding(d.rule, "", path, d.line, source=lines[d.line - 1]) for d in counted]
    new = baseline.unlisted(findings, Coverage(lambda path, rule: True))
    return ignored + [counted[index] for index in sorted(new)]

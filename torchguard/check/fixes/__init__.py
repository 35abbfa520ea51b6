"""Repairs for findings that have one plainly right repair. Each is a few edits of the text."""

from collections.abc import Callable, Iterable

from torchguard.check.fixes import default_factory, enabled_argument, with_items
from torchguard.check.fixes.document import Document, Edit
from torchguard.model.findings import Finding

REPAIRS: dict[str, Callable[[Document, Finding], list[Edit]]] = {
    "dataclass-default": default_factory.repair,
    "shared-default": default_factory.repair,
    "flags-disables-backend": enabled_argument.repair,
    "inert-context": with_items.repair,
}


def repaired(text: str, findings: Iterable[Finding]) -> str:
    """`text` with those of its findings mended that can be. Raises SyntaxError."""
    document = Document(text)
    edits: set[Edit] = set()
    for finding in findings:
        if finding.rule in REPAIRS and finding.repairable and document.still_shows(finding):
            edits.update(REPAIRS[finding.rule](document, finding))
    return Document(document.edited(edits)).text

"""``check --fix``: the repair for each rule. One that may be unsafe is only suggested."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from torchguard.check.fixes import default_factory, enabled_argument, set_flags, with_items
from torchguard.check.fixes.codebase import Codebase
from torchguard.check.fixes.document import Document, Edit, Unsafe
from torchguard.model.findings import Finding

REPAIRS: dict[str, Callable[[Document, Finding, Codebase], list[Edit]]] = {
    "dataclass-default": default_factory.repair,
    "shared-default": default_factory.repair,
    "flags-disables-backend": enabled_argument.repair,
    "inert-context": with_items.repair,
    "unscoped-flag": set_flags.repair,
}
"""Each gives no edits where it has nothing to offer, and raises `Unsafe` where it is unsure."""


class Offer(NamedTuple):
    finding: Finding
    reason: str

    def __str__(self) -> str:
        found = self.finding
        return f"{found.where}: fix offered, not applied: {self.reason}. {found.fix}"


def repaired(
    document: Document, findings: Iterable[Finding], codebase: Codebase
) -> tuple[str, list[Offer]]:
    """The text with the safe repairs made, and the others. Raises SyntaxError."""
    edits: set[Edit] = set()
    offers = []
    for finding in filter(document.still_shows, findings):
        try:
            edits.update(REPAIRS[finding.rule](document, finding, codebase))
        except Unsafe as unsafe:
            offers.append(Offer(finding, str(unsafe)))
    return Document(document.edited(edits)).text, offers

"""``--fix`` and ``--diff``: works out each file's repaired bytes, in its own encoding."""

import difflib
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from torchguard.check.decoding import decode_source
from torchguard.check.discovery import Listing, find_workspace
from torchguard.check.fixes import REPAIRS, Offer, repaired
from torchguard.check.fixes.codebase import Codebase
from torchguard.check.fixes.document import Document
from torchguard.model.errors import ToolError
from torchguard.model.findings import Finding, display_path


@dataclass(frozen=True)
class Rewrite:
    path: str
    before: bytes
    after: bytes

    def diff(self) -> bytes:
        """In the form that `git apply` and `patch -p1` take."""
        name = os.fsencode(display_path(self.path))
        # The tab ends a name that holds spaces.
        old, new = (side + name + b"\t" * (b" " in name) for side in (b"a/", b"b/"))
        sides = (self.before.splitlines(keepends=True), self.after.splitlines(keepends=True))
        return b"".join(
            line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
            for line in difflib.diff_bytes(difflib.unified_diff, *sides, old, new)
        )


def rewrites(
    findings: Iterable[Finding], checked: Iterable[str]
) -> tuple[list[Rewrite], list[Offer]]:
    """Each file that can be repaired, and the repairs not made. Notebooks are left alone."""
    by_file = defaultdict(list)
    for finding in findings:
        if finding.rule in REPAIRS and finding.cell is None:
            by_file[finding.path].append(finding)
    # A file that was not asked for can be broken all the same.
    roots = set(map(find_workspace, {os.path.dirname(path) for path in by_file}))
    codebase = Codebase({*checked}.union(*(Listing(root, []).files for root in roots)))
    changed, offers = [], []
    for path, found in sorted(by_file.items()):
        try:
            with open(path, "rb") as file:
                before = file.read()
        except OSError as error:
            raise ToolError(f"cannot read {display_path(path)}: {error.strerror}") from None
        try:
            text, encoding = decode_source(before)
            fixed, offered = repaired(Document(text, path), found, codebase)
            after = fixed.encode(encoding)
        except (SyntaxError, ValueError, RecursionError):
            continue  # Syntax newer than this Python. Its findings are still reported.
        offers += offered
        if after != before and text.encode(encoding) == before:
            changed.append(Rewrite(path, before, after))
    return changed, offers

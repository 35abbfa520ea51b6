"""``flags(benchmark=True)`` becomes ``flags(enabled=True, benchmark=True)``."""

import ast

from torchguard.check.fixes.document import Document, Edit, insertion
from torchguard.model.findings import Finding


def repair(document: Document, finding: Finding) -> list[Edit]:
    position = document.position(finding)
    for call in document.on_line(ast.Call, finding.line):
        if position is None or document.end(call) != position[1]:
            continue
        if not call.keywords:
            return [insertion(document.end(call) - 1, "enabled=True")]
        first = call.keywords[0]
        return [
            insertion(document.start(first), f"enabled=True,{document.separator_before(first)}")
        ]
    return []

"""``--fix``: adds ``enabled=True`` to ``cudnn.flags(...)``, and None for what it must not reset."""

import ast

from torchguard.analysis.checks.flags_resets_others import EVERYDAY
from torchguard.check.fixes.codebase import Codebase
from torchguard.check.fixes.document import Document, Edit, insertion
from torchguard.model.findings import Finding
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS


def repair(document: Document, finding: Finding, codebase: Codebase) -> list[Edit]:
    position = document.position(finding)
    for call in document.on_line(ast.Call, finding.line):
        if position is None or document.end(call) != position[1]:
            continue
        added = _arguments(finding.subject.removesuffix(".flags"), call, codebase)
        if not call.keywords:
            return [insertion(document.end(call) - 1, ", ".join(added))]
        first = call.keywords[0]
        separator = document.separator_before(first)
        return [insertion(document.start(first), "".join(f"{a},{separator}" for a in added))]
    return []


def _arguments(backend: str, call: ast.Call, codebase: Codebase) -> list[str]:
    switches = BACKEND_FLAGS[backend]
    given = {"enabled", *(keyword.arg for keyword in call.keywords)}

    def is_set(name: str) -> bool:
        return codebase.has(switches[name].name) or any(
            isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            for _, node in codebase.mentions(name)
            if ast.unparse(getattr(node, "value", node)).endswith(backend.rpartition(".")[2])
        )

    def is_used(name: str) -> bool:
        may_be_anothers = any(name in names for names in EVERYDAY.values())
        return is_set(name) or (codebase.has(name) and not may_be_anothers)

    # Older versions of torch refuse the rarer keywords, but not one that the program uses.
    kept = [
        f"{name}=None"
        for name in switches
        if name not in given and (name in EVERYDAY[backend] or is_used(name))
    ]
    # A program that may have turned the back end off keeps it off.
    return [f"enabled={None if is_set('enabled') else True}", *kept]

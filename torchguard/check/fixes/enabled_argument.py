"""``flags(benchmark=True)`` gains ``enabled=True``, and None for what it must not reset."""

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
    # Older versions of torch refuse the rarer keywords, but not one that the program uses.
    kept = [
        f"{name}=None"
        for name, switch in switches.items()
        if name not in given
        and (name in EVERYDAY or codebase.has(name) or codebase.has(switch.name))
    ]
    # A program that may have turned the back end off keeps it off.
    may_be_off = codebase.has(switches["enabled"].name) or any(
        isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        for _, node in codebase.mentions("enabled")
        if ast.unparse(getattr(node, "value", node)).endswith(backend.rpartition(".")[2])
    )
    return [f"enabled={None if may_be_off else True}", *kept]

"""``--fix``: rewrites a dataclass field's default as ``field(default_factory=...)``."""

import ast

from torchguard.check.fixes.bindings import binders, imported, scopes, spelling
from torchguard.check.fixes.class_uses import ClassUses
from torchguard.check.fixes.codebase import Codebase
from torchguard.check.fixes.document import Document, Edit, Unsafe, insertion
from torchguard.check.fixes.pure_expressions import PureExpressions, is_field, is_plain_dataclass
from torchguard.model.findings import Finding

_EMPTY = {"[]": "list", "{}": "dict"}


def repair(document: Document, finding: Finding, codebase: Codebase) -> list[Edit]:
    fields = list(document.on_line(ast.AnnAssign, finding.line))
    if len(fields) != 1 or (value := fields[0].value) is None:
        return []
    owner = document.parent(field := fields[0])
    if not isinstance(owner, ast.ClassDef) or not is_plain_dataclass(document, owner):
        raise Unsafe("this is no field of a plain dataclass")
    keywords = getattr(value, "keywords", ()) if is_field(document, value) else ()
    keyword = next((k for k in keywords if k.arg == "default"), None)
    default = keyword.value if keyword else value
    if isinstance(default, ast.Name | ast.Attribute | ast.Subscript):
        raise Unsafe("only you know whether the object is meant to be shared")

    values = PureExpressions(codebase)
    values.require(document, default)
    uses = ClassUses(codebase, owner.name)
    uses.require_unread(ast.unparse(field.target))
    if values.has_identity:
        uses.require_uncompared()

    if keyword:
        name_end = document.start(keyword) + len("default")
        return [insertion(name_end, "_factory"), *_as_factory(document, default, "", "")]
    function, imports = spelling(document, "dataclasses", "field", field)
    return [*_as_factory(document, default, f"{function}(default_factory=", ")"), *imports]


def _as_factory(document: Document, value: ast.expr, before: str, after: str) -> list[Edit]:
    start, end, text = document.start(value), document.end(value), document.code(value)
    if text in _EMPTY and _EMPTY[text] not in document.binders and "*" not in document.binders:
        return [Edit(start, end, f"{before}{_EMPTY[text]}{after}")]
    callee = value.func if isinstance(value, ast.Call) else None
    is_named = callee and (isinstance(callee, ast.Name) or imported(document, callee))
    if callee and is_named and text == f"{document.code(callee)}()":
        return [Edit(start, end, f"{before}{document.code(callee)}{after}")]
    for node in (node for node in ast.walk(value) if isinstance(node, ast.Name)):
        homes = (next(scopes(document, binder)) for binder in binders(document, node.id, node))
        if any(isinstance(home, ast.ClassDef) for home in homes):
            raise Unsafe(f'a lambda cannot see "{node.id}", a name of the class body')
    return [insertion(start, f"{before}lambda: "), insertion(end, after)]

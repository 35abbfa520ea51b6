"""A dataclass field's default becomes ``field(default_factory=...)``."""

import ast
from collections.abc import Iterator

from torchguard.check.fixes.document import Document, Edit, insertion
from torchguard.model.findings import Finding

# A name is not among these: whether its object should be shared or copied is the author's call.
_MAKES_A_NEW_OBJECT = (
    ast.Call | ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp | ast.SetComp | ast.BinOp
)


def repair(document: Document, finding: Finding) -> list[Edit]:
    fields = list(document.on_line(ast.AnnAssign, finding.line))
    if len(fields) != 1 or (value := fields[0].value) is None:
        return []
    around = list(document.ancestors(fields[0]))
    owner = next((node for node in around if isinstance(node, ast.ClassDef)), None)
    if owner is None:
        return []
    if keyword := _default_keyword(value):
        name_end = document.start(keyword) + len("default")
        factory = _as_factory(document, keyword.value, owner, "", "")
        return factory and [insertion(name_end, "_factory"), *factory]
    spelling, imports = _field_function(document, around)
    factory = _as_factory(document, value, owner, f"{spelling}(default_factory=", ")")
    return [*factory, *imports] if factory and spelling else []


def _default_keyword(value: ast.expr) -> ast.keyword | None:
    is_field = isinstance(value, ast.Call) and "field" in ast.unparse(value.func).lower()
    keywords = value.keywords if isinstance(value, ast.Call) and is_field else []
    return next((keyword for keyword in keywords if keyword.arg == "default"), None)


def _as_factory(
    document: Document, value: ast.expr, owner: ast.ClassDef, before: str, after: str
) -> list[Edit]:
    if not isinstance(value, _MAKES_A_NEW_OBJECT):
        return []
    start, end = document.start(value), document.end(value)
    text = document.text[start:end]
    if text in ("[]", "{}"):
        return [Edit(start, end, f"{before}{'list' if text == '[]' else 'dict'}{after}")]
    if isinstance(value, ast.Call) and _is_dotted(value.func):
        callee = document.text[document.start(value.func) : document.end(value.func)]
        if text == f"{callee}()":
            return [Edit(start, end, f"{before}{callee}{after}")]
    # A lambda cannot see the names of the class body around it.
    read = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
    if read & set(_bound_names(owner)):
        return []
    return [insertion(start, f"{before}lambda: "), insertion(end, after)]


def _is_dotted(node: ast.expr) -> bool:
    return _is_dotted(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _field_function(document: Document, scopes: list[ast.AST]) -> tuple[str, list[Edit]]:
    """How `dataclasses.field` is spelt here, or "" if it cannot be, and the import to add."""
    blocks = [body for scope in scopes if isinstance(body := getattr(scope, "body", 0), list)]
    statements = [statement for block in blocks for statement in block]
    taken = {name for scope in scopes for name in _bound_names(scope, of="dataclasses")}
    by_name = [s for s in statements if isinstance(s, ast.ImportFrom) and s.module == "dataclasses"]
    spellings = [
        alias.asname or "field"
        for s in by_name
        for alias in s.names
        if alias.name in ("field", "*")
    ]
    spellings += [
        f"{alias.asname or alias.name}.field"
        for statement in statements
        if isinstance(statement, ast.Import)
        for alias in statement.names
        if alias.name == "dataclasses"
    ]
    for spelling in spellings:
        if spelling.partition(".")[0] not in taken:
            return spelling, []
    if not by_name or by_name[0].names[0].name == "*":
        return "", []
    name, imported = ("field",) * 2
    if name in taken:
        name, imported = "dataclass_field", "field as dataclass_field"
    last = by_name[0].names[-1]
    if (separator := document.separator_before(last)) == " ":
        return name, [insertion(document.end(last), f", {imported}")]
    # One name a line: going first leaves each comment with its name.
    return name, [insertion(document.start(last), f"{imported},{separator}")]


def _bound_names(scope: ast.AST, of: str = "") -> Iterator[str]:
    """The names that `scope` itself binds, other than by importing the module `of`."""
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            yield from (a.asname or a.name for a in node.names if (module or a.name) != of)
        elif not isinstance(node, ast.Lambda | ast.comprehension):
            pending += ast.iter_child_nodes(node)

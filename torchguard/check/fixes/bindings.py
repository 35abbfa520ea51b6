"""Name resolution for ``--fix``: what a name is bound to, and how to add an import."""

import ast
from collections.abc import Iterator

from torchguard.analysis.tree.python_ast import bound_name
from torchguard.check.fixes.document import Document, Edit, Unsafe, insertion

FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_SCOPES = ast.Module | ast.ClassDef | FUNCTIONS | _COMPREHENSIONS


def scopes(document: Document, node: ast.AST) -> Iterator[ast.AST]:
    """The scopes that `node` sees, innermost first. It sees a class only from directly inside."""
    is_first = True
    for outer in document.ancestors(node):
        in_header = node in getattr(outer, "decorator_list", ()) or node in getattr(
            outer, "bases", ()
        )
        if isinstance(outer, _SCOPES) and not in_header:
            if is_first or not isinstance(outer, ast.ClassDef):
                yield outer
            is_first = False
        node = outer


def binders(document: Document, name: str, at: ast.AST) -> list[ast.AST]:
    """All that binds or deletes the variable which `name` means at `at`."""
    everywhere = document.binders.get(name, [])
    if any(isinstance(node, ast.Global | ast.Nonlocal) for node in everywhere):
        return everywhere
    for scope in scopes(document, at):
        if found := [node for node in everywhere if next(scopes(document, node)) is scope]:
            return found
    return []


def imported(document: Document, node: ast.AST) -> str:
    """The dotted name of an expression that imports or builtins alone decide, or else ""."""
    if isinstance(node, ast.Attribute):
        return (base := imported(document, node.value)) and f"{base}.{node.attr}"
    return _meaning(document, node.id, node) if isinstance(node, ast.Name) else ""


def spelling(document: Document, module: str, name: str, at: ast.AST) -> tuple[str, list[Edit]]:
    """How to write `module.name` at `at`, and the import to add for that."""
    before = [s for s in _run_before(document, at) if isinstance(s, ast.Import | ast.ImportFrom)]
    for alias in (alias for statement in before for alias in statement.names):
        bound = bound_name(alias)
        meaning = _meaning(document, bound, at)
        if meaning in (module, f"{module}.{name}") and alias in binders(document, bound, at):
            return f"{bound}.{name}" if meaning == module else bound, []
    by_name = [s for s in before if isinstance(s, ast.ImportFrom) and s.module == module]
    if by_name and by_name[0].names[0].name != "*":
        for bound in (name, f"{module.removesuffix('es')}_{name}"):
            is_starred = bound == name and "*" in document.binders
            if not (binders(document, bound, at) or is_starred):
                item = name if bound == name else f"{name} as {bound}"
                return bound, [_added_to(document, by_name[0], item)]
    found = binders(document, module, at)
    is_global = all(next(scopes(document, node)) is document.tree for node in found)
    if found and not (is_global and _meaning(document, module, at) == module):
        raise Unsafe(f'the name "{module}" is taken here')
    return f"{module}.{name}", [_new_import(document, f"import {module}", at)]


def _meaning(document: Document, name: str, at: ast.AST) -> str:
    meanings = {_source_of(document, node) for node in binders(document, name, at)}
    if not meanings:
        stars = {_source_of(document, star) for star in document.binders.get("*", ())}
        if "dataclasses.*" in stars and name in ("dataclass", "field"):
            return f"dataclasses.{name}"
        return "" if stars - {"dataclasses.*", "typing.*"} else f"builtins.{name}"
    return meanings.pop() if len(meanings) == 1 else ""


def _source_of(document: Document, binder: ast.AST) -> str:
    if not isinstance(binder, ast.alias):
        return ""
    statement = document.parent(binder)
    if isinstance(statement, ast.ImportFrom):
        return f"{'.' * statement.level}{statement.module or ''}.{binder.name}"
    return binder.name if binder.asname else bound_name(binder)


def _run_before(document: Document, node: ast.AST) -> Iterator[ast.stmt]:
    """The statements that have run whenever `node` does."""
    for outer in document.ancestors(node):
        for _, block in ast.iter_fields(outer):
            if isinstance(node, ast.stmt) and isinstance(block, list) and node in block:
                yield from block[: block.index(node)]
        node = outer


def _added_to(document: Document, statement: ast.ImportFrom, item: str) -> Edit:
    last = statement.names[-1]
    if (separator := document.separator_before(last)) == " ":
        return insertion(document.end(last), f", {item}")
    # One name a line: going first leaves each comment with its name.
    return insertion(document.start(last), f"{item},{separator}")


def _new_import(document: Document, code: str, at: ast.AST) -> Edit:
    """It goes after the first run of imports."""
    body = document.tree.body
    top = body.index([at, *document.ancestors(at)][-2])  # type: ignore[arg-type]
    is_import = [isinstance(s, ast.Import | ast.ImportFrom) for s in body[:top]] + [False]
    place = is_import.index(False, is_import.index(True)) if True in is_import else top
    if place and body[place].col_offset:
        return insertion(document.start(body[place]), f"{code}; ")
    line = body[place - 1].end_lineno or 0 if place else 0
    if not place:
        line = min(n.lineno for n in (body[0], *getattr(body[0], "decorator_list", ()))) - 1
    return insertion(sum(map(len, document.lines[:line])), code + document.line_end)

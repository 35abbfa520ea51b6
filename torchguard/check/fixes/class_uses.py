"""Safety check for ``--fix``: no code relies on a dataclass default being a class attribute."""

import ast

from torchguard.analysis.tree.python_ast import last_name
from torchguard.check.fixes.bindings import imported
from torchguard.check.fixes.codebase import Codebase
from torchguard.check.fixes.document import Document, Unsafe

_OWN_SET_UP = ("__init__", "__new__", "__setstate__", "__init_subclass__")
_HARMLESS_CALLS = ("isinstance", "issubclass", "super", "field", "cast", "TypeVar", "print")
_LOOKING_INSIDE = ("__dict__", "__dataclass_fields__", "__new__", "__mro__")
_COMPARING = ("assertEqual", "assertNotEqual", "assertIn", "assertNotIn", "hash")
_NO_INSTANCE = ("len", "int", "float", "str", "bool", "tolist", "item", "shape", "dtype", "device")


class ClassUses:
    def __init__(self, codebase: Codebase, name: str) -> None:
        self._codebase = codebase
        self._classes: list[tuple[Document, ast.ClassDef]] = []
        self._mentions: list[tuple[Document, ast.AST]] = []
        names = [name]  # It grows by aliases and subclasses.
        for current in names:
            for document in codebase.having(current):
                defined = document.binders.get(current, ())
                self._classes += [(document, c) for c in defined if isinstance(c, ast.ClassDef)]
            for document, node in codebase.mentions(current):
                self._mentions.append((document, node))
                parent = document.parent(node)
                if isinstance(parent, ast.Subscript) and parent.value is node:
                    parent = document.parent(node := parent)
                other = parent.name if isinstance(parent, ast.ClassDef) else None
                if (other := getattr(node, "asname", other)) and other not in names:
                    names.append(other)
        self._documents = dict.fromkeys(d for d, _ in (*self._classes, *self._mentions))

    def require_unread(self, field: str) -> None:
        """Raises Unsafe: with a factory, the class has no attribute `field`."""
        for document, owner in self._classes:
            _require_generated_init(document, owner, field)
        for document, node in self._mentions:
            if not _is_harmless(document, node, field):
                raise Unsafe(f'{document.where(node)} may read "{field}" from the class')
        for document in self._documents:
            if "fields" in document.named and (reads := document.named.get("default")):
                raise Unsafe(f"{document.where(reads[0])} may read the default from fields()")
        for document in self._codebase.having(field):
            for node in (
                n for w in ("cls", "__class__", "type") for n in document.named.get(w, ())
            ):
                use = document.parent(node) if last_name(node) == "type" else node
                if self._reads(document, use, field):
                    raise Unsafe(f'{document.where(node)} may read "{field}" from the class')

    def require_uncompared(self) -> None:
        """Raises Unsafe: instances that shared the default were equal, and would no longer be."""
        fields = {
            last_name(member.target)
            for _, owner in self._classes
            for member in owner.body
            if isinstance(member, ast.AnnAssign)
        }
        for document in self._documents:
            for node in ast.walk(document.tree):
                sides = _compared(node)
                if sides and all(_may_be_instance(document, side, fields) for side in sides):
                    where = document.where(node)
                    raise Unsafe(f"{where} may compare instances, which would no longer be equal")

    def _reads(self, document: Document, some_class: ast.AST, field: str) -> bool:
        parent = document.parent(some_class)
        if isinstance(parent, ast.Attribute) and parent.attr == field:
            return True
        if isinstance(parent, ast.Call) and repr(field) in map(ast.unparse, parent.args):
            return True
        classes = {owner for _, owner in self._classes}
        is_inside = not classes.isdisjoint(document.ancestors(some_class))
        return is_inside and not _is_harmless(document, some_class, field)


def _require_generated_init(document: Document, owner: ast.ClassDef, field: str) -> None:
    options = [k for d in owner.decorator_list for k in getattr(d, "keywords", ())]
    if any(k.arg in ("init", None) and ast.unparse(k.value) != "True" for k in options) or any(
        getattr(member, "name", "") in _OWN_SET_UP for member in owner.body
    ):
        raise Unsafe(f'{owner.name} has its own set-up, which may leave "{field}" to the class')
    for member in owner.body:
        # Of a method, only the header runs in the class body.
        inner = {*member.body} if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef) else ()
        for part in (p for p in ast.iter_child_nodes(member) if p not in inner):
            for node in ast.walk(part):
                if isinstance(node, ast.Name) and node.id == field:
                    is_set = isinstance(node.ctx, ast.Store) and getattr(member, "value", None)
                    if not is_set and part is not getattr(member, "annotation", None):
                        raise Unsafe(f'{document.where(node)} takes "{field}" from the class')


def _is_harmless(document: Document, node: ast.AST, field: str) -> bool:
    """Whether this use of a class makes or names instances, and no more."""
    parent = document.parent(node)
    if isinstance(node, ast.alias) or isinstance(parent, ast.ClassDef | ast.MatchClass):
        return True
    if isinstance(parent, ast.Attribute):
        return parent.attr not in (field, *_LOOKING_INSIDE)
    if isinstance(parent, ast.Subscript | ast.Tuple | ast.BinOp):
        return _is_harmless(document, parent, field)
    if isinstance(parent, ast.keyword):
        return parent.arg == "default_factory"
    if isinstance(parent, ast.Call):
        return parent.func is node or last_name(parent.func) in _HARMLESS_CALLS
    annotations = (getattr(parent, "annotation", None), getattr(parent, "returns", None))
    return node in annotations or isinstance(parent, ast.Compare)


def _compared(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Compare):
        by_value = any(isinstance(o, ast.Eq | ast.NotEq | ast.In | ast.NotIn) for o in node.ops)
        return [node.left, *node.comparators] if by_value else []
    if isinstance(node, ast.Set):
        return node.elts
    if isinstance(node, ast.Call):
        name = last_name(node.func)
        searches = isinstance(node.func, ast.Attribute) and name in ("index", "count", "remove")
        return node.args[:2] if searches or name in _COMPARING else []
    return []


def _may_be_instance(document: Document, node: ast.expr, fields: set[str]) -> bool:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return any(_may_be_instance(document, item, fields) for item in node.elts)
    if isinstance(node, ast.Constant | ast.JoinedStr | ast.UnaryOp):
        return False
    source = node.func if isinstance(node, ast.Call) else node
    is_part = isinstance(node, ast.Attribute) and node.attr in fields
    return not (
        is_part
        or last_name(source) in _NO_INSTANCE
        or imported(document, source).startswith("torch.")
    )

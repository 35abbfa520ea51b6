"""Tells which assignments a name or an attribute may get its value from."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchguard.guard.attribution.source.parsing import Function

_SCOPE = Function | ast.ClassDef | ast.Module | ast.ListComp | ast.GeneratorExp | ast.DictComp
_MUTATORS = frozenset({"append", "extend", "add", "push", "insert", "put", "store", "shuffle"})


class Member(NamedTuple):
    """What is stored under a name in a class, in a module, or (None) in an unknown object."""

    owner: ast.AST | None
    name: str


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def changed_by(call: ast.Call) -> ast.expr | None:
    """What the call changes in place."""
    name = called_name(call)
    if name == "shuffle":
        return call.args[0] if call.args else None
    in_place = name in _MUTATORS or (name.endswith("_") and not name.endswith("__"))
    return call.func.value if in_place and isinstance(call.func, ast.Attribute) else None


def _start(node: Any) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


class Variables:
    def __init__(self, trees: list[ast.Module]) -> None:
        self.parents = {c: n for t in trees for n in ast.walk(t) for c in ast.iter_child_nodes(n)}
        self._bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._members: dict[str, dict[ast.AST, ast.AST]] = defaultdict(dict)
        for node in self.parents:
            self._note(node)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def nearest(self, node: ast.AST, kind: Any) -> Any:
        return next((outer for outer in self.around(node) if isinstance(outer, kind)), None)

    def bindings(self, name: ast.Name) -> list[ast.AST]:
        """Targets, parameters, definitions and imports, without those that are overwritten."""
        scopes = [scope for scope in self.around(name) if isinstance(scope, _SCOPE)]
        for scope in scopes:
            found = self._bindings.get((scope, name.id))
            if found and scope is scopes[0]:
                return self._reaching(name, found)
            if found and not isinstance(scope, ast.ClassDef):
                return found
        return []

    def is_imported(self, node: ast.AST) -> bool:
        while isinstance(node, ast.Attribute):
            node = node.value
        found = self.bindings(node) if isinstance(node, ast.Name) else []
        return any(isinstance(binding, ast.alias) for binding in found)

    def dotted(self, node: ast.AST) -> str:
        """The full name of something imported, or else nothing."""
        if isinstance(node, ast.Attribute):
            return (base := self.dotted(node.value)) and f"{base}.{node.attr}"
        for alias in self.bindings(node) if isinstance(node, ast.Name) else ():
            if isinstance(alias, ast.alias):
                if isinstance(statement := self.parents[alias], ast.ImportFrom):
                    return f"{'.' * statement.level}{statement.module}.{alias.name}"
                return alias.name if alias.asname else alias.name.partition(".")[0]
        return ""

    def member(self, node: ast.Attribute | ast.alias) -> Member:
        """A name that several classes use is not guessed at."""
        name = node.name if isinstance(node, ast.alias) else node.attr
        owners = list(self._members.get(name, ()))
        if (own := self.class_of_self(node)) in owners:
            return Member(own, name)
        kind = ast.Module if isinstance(node, ast.alias) or self.is_imported(node) else ast.ClassDef
        owners = [owner for owner in owners if isinstance(owner, kind)]
        return Member(owners[0] if len(owners) == 1 else None, name)

    def definition(self, node: ast.AST) -> ast.AST | None:
        """The function or class that an expression names."""
        if isinstance(node, ast.Name):
            found = self.bindings(node)
            node = found[0] if len(found) == 1 else node
        if isinstance(node, ast.Attribute | ast.alias):
            owner, name = self.member(node)
            node = self._members[name][owner] if owner else node
        return node if isinstance(node, Function | ast.ClassDef) else None

    def is_method(self, node: ast.AST | None) -> bool:
        """Whether its first parameter is the instance or the class."""
        decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
        is_in_class = isinstance(node, Function) and isinstance(self.parents[node], ast.ClassDef)
        return is_in_class and "staticmethod" not in decorators

    def class_of_self(self, node: ast.AST) -> Any:
        """The class, if this is an attribute of a method's first parameter."""
        if not (isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)):
            return None
        method: Any = next(filter(self.is_method, self.around(node)), None)
        first = [*method.args.posonlyargs, *method.args.args][:1] if method else []
        return self.parents[method] if first and first[0].arg == node.value.id else None

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if owner := self.class_of_self(node):
                self._members[node.attr].setdefault(owner, node)
            return
        match node:
            case ast.Name(id=name) if isinstance(node.ctx, ast.Store) or self._is_changed(node):
                pass
            case ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                pass
            case ast.alias():
                name = node.asname or node.name.partition(".")[0]
            case _:
                return
        scope = self.nearest(node, _SCOPE)
        is_change = isinstance(getattr(node, "ctx", None), ast.Load)
        if is_change and (scope, name) not in self._bindings:
            outer = (each for each in self.around(node) if (each, name) in self._bindings)
            scope = next(outer, scope)
        self._bindings[scope, name].append(node)
        if isinstance(scope, ast.Module | ast.ClassDef) and not isinstance(node, ast.alias):
            self._members[name].setdefault(scope, node)

    def _is_changed(self, name: ast.Name) -> bool:
        parent = self.parents[name]
        if isinstance(parent, ast.Subscript):
            return parent.value is name and isinstance(parent.ctx, ast.Store)
        call = self.parents[parent] if isinstance(parent, ast.Attribute) else parent
        return isinstance(call, ast.Call) and changed_by(call) is name

    def _reaching(self, use: ast.Name, bindings: list[ast.AST]) -> list[ast.AST]:
        """So the `loss` of a validation loop is not that of the training loop beside it."""
        times = [self._overwrites(binding, use) for binding in bindings]
        last = max(filter(None, times), default=None)
        if last is None:
            return bindings
        loops = (outer for outer in self.around(use) if isinstance(outer, ast.For | ast.While))
        until = max((_end(loop) for loop in loops if _start(loop) > last), default=_start(use))
        paired = zip(bindings, times, strict=True)
        return [b for b, time in paired if time == last or last <= _start(b) < until]

    def _overwrites(self, binding: ast.AST, use: ast.Name) -> tuple[int, int] | None:
        """Where the binding takes effect, if it surely does before `use`."""
        statement = self.nearest(binding, ast.stmt)
        if not isinstance(getattr(binding, "ctx", None), ast.Store):
            return None
        if isinstance(statement, ast.For):
            time, block = _end(statement.iter), statement.body
        elif isinstance(statement, ast.Assign):
            blocks = (v for _, v in ast.iter_fields(self.parents[statement]) if type(v) is list)
            time, block = _end(statement), next(each for each in blocks if statement in each)
        else:
            return None
        return time if time <= _start(use) < _end(block[-1]) else None

"""Follows a value through the user's source, to tell whether it ends up in a backward pass."""

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterator

from torchguard.guard.attribution.source.files import Function
from torchguard.guard.unseeded.variables import (
    Member,
    Variables,
    called_name,
    changed_by,
)

_OWNER = Function | ast.ClassDef | ast.Module
_TRAINING = "training"
_NO_NUMBERS = frozenset(
    {"str", "repr", "hex", "format", "join", "hexdigest", "len", "print", "UUID", "isinstance"}
)
_GIVES_THE_OBJECTS_VALUES = frozenset(
    {"__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward"}
)
_TRAINERS_CALL = frozenset({"training_step", "compute_loss", "train_dataloader"})
_TRAINERS_TAKE = frozenset({"train_dataset", "train_dataloaders", "model_init"})
_LIBRARY_DRAWS = frozenset({"sample", "reset", "rvs"})


class Flow:
    """An edge leads from a piece of syntax, or a member, to one whose value depends on it."""

    def __init__(self, trees: list[ast.Module]) -> None:
        self.variables = Variables(trees)
        self._edges: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._draws: set[Hashable] = set()
        for node in self.variables.parents:
            self._connect(node)

    def reaches_training(self, start: ast.AST, *, needs_draw: bool = False) -> bool:
        """`needs_draw`: a library's object must be asked for a sample, or transform an item.

        Much else passes through libraries that keep a generator for ends of their own.
        """
        asks = isinstance(start, ast.Call) and start.func in self._draws
        pending: list[tuple[Hashable, bool]] = [(start, asks or not needs_draw)]
        seen = set(pending)
        while pending:
            node, drawn = pending.pop()
            following = {(to, drawn or to in self._draws) for to in self._edges.get(node, ())}
            pending += following - seen
            seen |= following
        return (_TRAINING, True) in seen

    def _connect(self, node: ast.AST) -> None:
        variables, parent = self.variables, self.variables.parents[node]
        match node:
            case ast.Name():
                is_read = isinstance(node.ctx, ast.Load) or isinstance(parent, ast.AugAssign)
                for binding in variables.bindings(node) if is_read else ():
                    self._add(binding, node)
                if isinstance(node.ctx, ast.Store):
                    self._add(node, Member(variables.nearest(node, _OWNER), node.id))
            case ast.Attribute():
                self._add(variables.member(node), node)
                self._add(node.value, node)
            case ast.alias() if (member := variables.member(node)).owner:
                self._add(member, node)
            case ast.Subscript() if key := _key(node.slice):
                self._add(key, node)
                self._add(node.value, node)
            case ast.Dict() if not isinstance(parent, ast.Return):
                for name, value in zip(node.keys, node.values, strict=True):
                    self._add(value, _key(name) or node)
            case ast.Call():
                self._connect_call(node)
            case ast.Assign():
                for target in node.targets:
                    self._assign(node.value, target)
            case ast.AugAssign() | ast.AnnAssign() | ast.NamedExpr() if node.value:
                self._assign(node.value, node.target)
                self._add(node.value, node)
            case ast.For() | ast.comprehension():
                self._assign(node.iter, node.target)
            case ast.Return() | ast.Yield() | ast.YieldFrom() if node.value:
                self._store(node.value, variables.nearest(node, Function), node)
            case ast.FunctionDef() | ast.ClassDef():
                self._connect_definition(node)
            case ast.JoinedStr() | ast.BinOp(left=ast.Constant(value=str())):
                pass
            case ast.expr():
                for part in ast.iter_child_nodes(node):
                    if isinstance(part, ast.expr):
                        self._add(part, node)

    def _connect_definition(self, node: ast.FunctionDef | ast.ClassDef) -> None:
        """A definition stands for what a call of it gives."""
        owner = self.variables.nearest(node, _OWNER)
        self._add(node, Member(owner, node.name))
        if isinstance(node, ast.ClassDef):
            for base in node.bases:
                self._add(base, node)
        elif node.name in _TRAINERS_CALL:
            self._add(node, _TRAINING)
        elif node.name in _GIVES_THE_OBJECTS_VALUES:
            self._add(node, owner)

    def _connect_call(self, call: ast.Call) -> None:
        name, function = called_name(call), self.variables.definition(call.func)
        if name in _NO_NUMBERS:
            return
        if name in _LIBRARY_DRAWS or self._is_transform(call):
            self._draws.add(call.func)
        self._add(call.func, call)
        if name == "backward":
            self._add(call, _TRAINING)
        if (changed := changed_by(call)) is not None:
            self._assign(call, changed)
        for position, value, parameter in _arguments(call, function):
            self._add(value, parameter or call)
            is_fitted = name == "fit" and position in (0, 1) and self._is_on_trainer(call)
            if is_fitted or position in _TRAINERS_TAKE:
                self._add(value, _TRAINING)

    def _is_on_trainer(self, call: ast.Call) -> bool:
        """Much else has a `fit`, such as a probe that only evaluates."""
        return "trainer" in ast.unparse(call.func).lower()

    def _is_transform(self, call: ast.Call) -> bool:
        callee = call.func
        is_own = isinstance(callee, ast.Attribute) and getattr(callee.value, "id", "") == "self"
        method = self.variables.nearest(call, ast.FunctionDef)
        is_plain = is_own or isinstance(callee, ast.Name)
        return is_plain and method is not None and method.name == "__getitem__"

    def _assign(self, value: ast.AST, target: ast.expr) -> None:
        match target, value:
            case ast.Tuple(elts=names), ast.Tuple(elts=values) if len(names) == len(values):
                for name, each in zip(names, values, strict=True):
                    self._assign(each, name)
            case ((ast.Tuple(elts=names) | ast.List(elts=names)), _):
                for name in names:
                    self._assign(value, name)
            case ast.Subscript(), _ if key := _key(target.slice):
                self._store(value, key, target)
            case ast.Subscript(), _:
                self._assign(value, target.value)
                self._assign(target.slice, target.value)
            case ast.Attribute(), _:
                self._store(value, self.variables.member(target), target)
            case _:
                self._store(value, target, target)

    def _store(self, value: ast.AST, into: Hashable, at: ast.AST) -> None:
        """What is stored also depends on the conditions under which that happens."""
        self._add(value, into)
        for outer in self.variables.around(at):
            if isinstance(outer, Function):
                break
            if isinstance(outer, ast.If):
                self._add(outer.test, into)

    def _add(self, source: Hashable, dependent: Hashable) -> None:
        self._edges[source].append(dependent)


def _key(node: ast.AST | None) -> Member | None:
    """A dictionary's entries are kept apart, like attributes."""
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return Member(None, getattr(node, "value", "")) if is_text else None


def _arguments(
    call: ast.Call, callee: ast.AST | None
) -> Iterator[tuple[int | str | None, ast.expr, ast.arg | None]]:
    """Each with its position or keyword, and its parameter if the callee is the user's."""
    if isinstance(callee, ast.ClassDef):
        callee = next((n for n in callee.body if getattr(n, "name", "") == "__init__"), None)
    listed, named = [], {}
    if isinstance(callee, Function):
        given = [*callee.args.posonlyargs, *callee.args.args]
        listed = [parameter for parameter in given if parameter.arg not in ("self", "cls")]
        named = {parameter.arg: parameter for parameter in (*listed, *callee.args.kwonlyargs)}
    for index, value in enumerate(call.args):
        yield index, value, listed[index] if index < len(listed) else None
    for keyword in call.keywords:
        yield keyword.arg, keyword.value, named.get(keyword.arg or "")

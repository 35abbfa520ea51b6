"""Follows a value through the user's source, to tell whether it ends up in a backward pass."""

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from torchguard.guard.attribution.source.parsing import Function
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
_NESTING = 3
_STEP_LIMIT = 100_000


class _Slot(NamedTuple):
    """Where a value lies in a tuple, a dictionary or a record: by position, key or attribute."""

    own: frozenset[object]
    others: frozenset[object]


class _Edge(NamedTuple):
    to: Hashable
    packs: _Slot | None = None
    picks: object = None


class Flow:
    """An edge leads from a piece of syntax, or a member, to one whose value depends on it."""

    def __init__(self, trees: list[ast.Module]) -> None:
        self.variables = Variables(trees)
        self._edges: dict[Hashable, list[_Edge]] = defaultdict(list)
        self._draws: set[Hashable] = set()
        for node in self.variables.parents:
            self._connect(node)
        self._connect_trainers()

    def reaches_training(self, start: ast.AST, *, needs_draw: bool = False) -> bool:
        """`needs_draw`: a library's object must be asked for a sample, or transform an item.

        Much else passes through libraries that keep a generator for ends of their own.
        """
        asks = isinstance(start, ast.Call) and start.func in self._draws
        return (_TRAINING, True) in self._reached(start, drawn=asks or not needs_draw)

    def _reached(self, start: ast.AST, *, drawn: bool) -> set[tuple[Hashable, bool]]:
        """A value that is packed with others is not in what is picked from another slot."""
        pending: list[tuple[Hashable, bool, tuple[_Slot, ...]]] = [(start, drawn, ())]
        seen = set(pending)
        while pending and len(seen) < _STEP_LIMIT:
            node, drawn, slots = pending.pop()
            for to, packs, picks in self._edges.get(node, ()):
                if slots and picks in slots[-1].others:
                    continue
                left = slots[:-1] if slots and picks in slots[-1].own else slots
                step = to, drawn or to in self._draws, (*left, packs)[-_NESTING:] if packs else left
                if step not in seen:
                    seen.add(step)
                    pending.append(step)
        return {(node, drawn) for node, drawn, _ in seen}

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
                self._add(node.value, node, picks=f".{node.attr}")
            case ast.alias() if (member := variables.member(node)).owner:
                self._add(member, node)
            case ast.Subscript(slice=ast.Constant() | ast.UnaryOp(operand=ast.Constant())):
                if key := _key(node.slice):
                    self._add(key, node)
                self._add(node.value, node, picks=ast.unparse(node.slice))
            case ast.Dict() if not isinstance(parent, ast.Return):
                for name, value in zip(node.keys, node.values, strict=True):
                    self._add(value, _key(name) or node)
            case ast.Dict():
                self._pack(node.values, node, [[key and ast.unparse(key)] for key in node.keys])
            case ast.Tuple() | ast.List() if self._is_record(node, parent):
                self._pack(node.elts, node, _positions(len(node.elts)))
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
        if name == "enumerate" and function is None and call.args:
            self._pack([None, call.args[0]], call, _positions(2))
            return
        if fields := _fields(call, function):
            keys = zip(_positions(len(fields)), fields, strict=True)
            given = dict(zip(fields, call.args, strict=False))
            given |= {f".{keyword.arg}": keyword.value for keyword in call.keywords}
            self._pack([*map(given.get, fields)], call, [[*at, name] for at, name in keys])
            return
        is_bound = isinstance(call.func, ast.Attribute) and self.variables.is_method(function)
        for position, value, parameter in _arguments(call, function, is_bound=is_bound):
            self._add(value, parameter or call)
            if position in _TRAINERS_TAKE:
                self._add(value, _TRAINING)

    def _connect_trainers(self) -> None:
        """Much else has a `fit`, such as a probe that only evaluates."""
        calls = [node for node in self.variables.parents if isinstance(node, ast.Call)]
        made = (call for call in calls if self.variables.dotted(call.func).endswith(".Trainer"))
        trainers = {node for call in made for node, _ in self._reached(call, drawn=True)}
        for call in calls:
            if called_name(call) == "fit" and call.func in trainers:
                for value in call.args[:2]:
                    self._add(value, _TRAINING)

    def _is_record(self, display: ast.Tuple | ast.List, parent: ast.AST) -> bool:
        """Not if its items are looped over or joined, and so get mixed."""
        if isinstance(parent, ast.Call):
            return changed_by(parent) is not None or bool(self.variables.definition(parent.func))
        is_mixed = getattr(parent, "iter", None) is display or isinstance(parent, ast.Subscript)
        return not (is_mixed or any(isinstance(item, ast.Starred) for item in display.elts))

    def _pack(
        self, values: Sequence[ast.AST | None], whole: ast.AST, keys: Sequence[Sequence[object]]
    ) -> None:
        every = frozenset(key for some in keys for key in some if key)
        for value, own in zip(values, map(frozenset, keys), strict=True):
            self._edges[value].append(_Edge(whole, packs=_Slot(own & every, every - own)))

    def _is_transform(self, call: ast.Call) -> bool:
        callee = call.func
        is_own = self.variables.class_of_self(callee) is not None
        method = self.variables.nearest(call, ast.FunctionDef)
        is_plain = is_own or isinstance(callee, ast.Name)
        return is_plain and method is not None and method.name == "__getitem__"

    def _assign(self, value: ast.AST, target: ast.expr) -> None:
        match target, value:
            case ast.Tuple(elts=names), ast.Tuple(elts=values) if len(names) == len(values):
                for name, each in zip(names, values, strict=True):
                    self._assign(each, name)
            case ((ast.Tuple(elts=names) | ast.List(elts=names)), _):
                is_exact = not any(isinstance(name, ast.Starred) for name in names)
                for index, name in enumerate(names):
                    item = ast.Pass()  # Any new node will do to stand for it.
                    self._add(value, item, picks=str(index) if is_exact or not index else None)
                    self._assign(item, name)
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

    def _add(self, source: Hashable, dependent: Hashable, *, picks: object = None) -> None:
        self._edges[source].append(_Edge(dependent, picks=picks))


def _positions(count: int) -> list[list[str]]:
    return [[str(index), str(index - count)] for index in range(count)]


def _fields(call: ast.Call, callee: ast.AST | None) -> list[str]:
    """The parts of what the call makes, if that is a dataclass, a named tuple or a `zip`."""
    if isinstance(call.func, ast.Name) and callee is None and call.func.id == "zip":
        return [f"#{index}" for index in range(len(call.args))]
    body = callee.body if isinstance(callee, ast.ClassDef) else []
    if any(isinstance(node, ast.FunctionDef) for node in body):
        return []
    return [f".{ast.unparse(node.target)}" for node in body if isinstance(node, ast.AnnAssign)]


def _key(node: ast.AST | None) -> Member | None:
    """A dictionary's entries are kept apart, like attributes."""
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return Member(None, getattr(node, "value", "")) if is_text else None


def _arguments(
    call: ast.Call, callee: ast.AST | None, *, is_bound: bool
) -> Iterator[tuple[int | str | None, ast.expr, ast.arg | None]]:
    """Each with its position or keyword, and its parameter if the callee is the user's."""
    if isinstance(callee, ast.ClassDef):
        callee = next((n for n in callee.body if getattr(n, "name", "") == "__init__"), None)
        is_bound = True
    listed, named = [], {}
    if isinstance(callee, Function):
        listed = [*callee.args.posonlyargs, *callee.args.args][is_bound:]
        named = {parameter.arg: parameter for parameter in (*listed, *callee.args.kwonlyargs)}
    for index, value in enumerate(call.args):
        yield index, value, listed[index] if index < len(listed) else None
    for keyword in call.keywords:
        yield keyword.arg, keyword.value, named.get(keyword.arg or "")

"""What each statement of a source file reads, writes and calls."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from torchguard.repro.protocol.watch import Sign

_ORDER_FREE = frozenset({"sorted", "len", "min", "max", "any", "all", "set", "frozenset"})
_SET_METHODS = frozenset({"union", "intersection", "difference", "symmetric_difference"})
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
LOOPS = ast.For | ast.AsyncFor | ast.While
_BRANCHES = LOOPS | ast.If | ast.Match
_EXITS = ast.Return | ast.Continue | ast.Break
_BODIES = ("body", "orelse", "handlers", "finalbody", "cases")


class Item(NamedTuple):
    """A subscript by a constant, or by a variable."""

    key: object
    variable: str | None = None


Chain: TypeAlias = tuple[str | Item, ...]
"""A variable, then attributes and subscripts: all that can be looked up without running code."""


@dataclass
class Mention:
    chain: Chain
    line: int
    needs_order: bool = False


class StatementField(NamedTuple):
    """An item of a record that a statement builds, or one of several arguments."""

    key: object
    """Its name or position. None if that is not known."""
    reads: list[str]
    has_call: bool
    makes_set: bool


@dataclass(eq=False)
class WatchedStatement:
    """A simple statement, or the head of a compound one."""

    line: int
    end: int
    """Of its body, too."""
    governor: "WatchedStatement | None"
    node_type: type
    reads: dict[str, Mention] = field(default_factory=dict)
    assigns: dict[str, Chain] = field(default_factory=dict)
    touches: set[str] = field(default_factory=set)
    """Those of `reads` that it surely changes, if they can be changed."""
    has_call: bool = False
    reseeds: bool = False
    signs: dict[Sign, int] = field(default_factory=dict)
    fields: list[StatementField] = field(default_factory=list)
    is_record: bool = False
    """What it assigns or returns is made of just those fields, provided that `maker` is a class."""
    maker: Chain | None = None
    unpacks: bool = False
    """It assigns each field to a target of its own."""


def statements_by_line(tree: ast.Module) -> dict[int, WatchedStatement]:
    found: dict[int, WatchedStatement] = {}

    def visit(node: ast.AST, governor: WatchedStatement | None) -> None:
        if isinstance(node, ast.stmt):
            # What shares a line, as in "if a: b", is one statement to the interpreter's tracing.
            statement = found.get(node.lineno) or WatchedStatement(
                node.lineno, node.end_lineno or node.lineno, governor, type(node)
            )
            parts = list(_own_parts(node))
            last = max((getattr(part, "end_lineno", None) or 0 for part in parts), default=0)
            found.update(dict.fromkeys(range(node.lineno, max(last, node.lineno) + 1), statement))
            _read(node, parts, statement)
            if isinstance(node, _BRANCHES):
                statement.signs["branch"], governor = node.lineno, statement
            elif isinstance(node, _DEFINITIONS):
                governor = None
        for name in _BODIES:
            above = governor
            for child in getattr(node, name, ()):
                visit(child, above)
                if isinstance(child, ast.If) and any(
                    isinstance(e, _EXITS) for e in ast.walk(child)
                ):
                    above = found[child.lineno]  # It decides whether the rest is reached.

    visit(tree, None)
    return found


def _own_parts(node: ast.stmt) -> Iterator[ast.AST]:
    if not isinstance(node, _DEFINITIONS):
        for name, value in ast.iter_fields(node):
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, ast.withitem):
                    yield from ast.iter_child_nodes(part)
                elif isinstance(part, ast.expr) and name not in (*_BODIES, "annotation"):
                    yield part


def _read(node: ast.stmt, parts: list[ast.AST], statement: WatchedStatement) -> None:
    bound = {
        each.arg if isinstance(each, ast.arg) else each.id
        for part in parts
        for scope in ast.walk(part)
        if isinstance(scope, ast.comprehension | ast.arguments)
        for each in ast.walk(getattr(scope, "target", scope))
        if isinstance(each, ast.Name | ast.arg)
    }

    def mention(expression: ast.AST, needs_order: bool) -> Mention | None:
        if (chain := _chain(expression, bound)) is None:
            return None
        line = getattr(expression, "lineno", statement.line)
        found = statement.reads.setdefault(ast.unparse(expression), Mention(chain, line))
        found.needs_order |= needs_order
        for step in chain:
            if isinstance(step, Item) and step.variable:
                mention(ast.Name(step.variable), True)
        return found

    def touch(expression: ast.AST) -> None:
        while mention(expression, False) is None:
            if not isinstance(expression, ast.Subscript | ast.Attribute):
                return
            expression = expression.value
        statement.touches.add(ast.unparse(expression))

    def visit(part: ast.AST, needs_order: bool = True) -> None:
        if isinstance(getattr(part, "ctx", None), ast.Store | ast.Del):
            if isinstance(part, ast.Subscript):
                touch(part.value)
                return visit(part.slice)
            if chain := _chain(part, bound):
                statement.assigns[ast.unparse(part)] = chain
                return None
        elif mention(part, needs_order):
            return None
        if needs_order and _makes_set(part):
            statement.signs.setdefault("set", getattr(part, "lineno", statement.line))
        if isinstance(part, ast.Call):
            return call(part, needs_order)
        for child in ast.iter_child_nodes(part):
            visit(child, needs_order and not isinstance(part, ast.Compare))
        return None

    def call(part: ast.Call, needs_order: bool) -> None:
        statement.has_call = True
        name = part.func.id if isinstance(part.func, ast.Name) else ""
        statement.reseeds |= getattr(part.func, "attr", name) == "seed"
        if not mention(part.func, False):
            visit(part.func, needs_order)
        forgets_order = name in _ORDER_FREE and all(each.arg != "key" for each in part.keywords)
        if forgets_order and name == "sorted":
            statement.signs["sorts"] = part.lineno
        for argument in (*part.args, *part.keywords):
            visit(argument, needs_order and not forgets_order)

    for part in parts:
        visit(part)
    if isinstance(node, ast.AugAssign):
        mention(node.target, False)
    match node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=receiver))):
            touch(receiver)
    if node.lineno == statement.line and not statement.fields:
        _find_fields(node, statement, bound)


def _find_fields(node: ast.stmt, statement: WatchedStatement, bound: set[str]) -> None:
    whole = getattr(node, "value", None)
    whole = record = whole.value if isinstance(whole, ast.Yield) else whole
    while len(items := _items(record)) == 1:
        record = items[0][1]
    for key, item in items:
        inside = list(ast.walk(item))
        named = (ast.unparse(each) for each in inside if _chain(each, bound))
        reads = [label for label in dict.fromkeys(named) if label in statement.reads]
        has_call = any(isinstance(each, ast.Call) for each in inside)
        statement.fields.append(StatementField(key, reads, has_call, any(map(_makes_set, inside))))
    statement.is_record = record is whole and not isinstance(node, ast.AugAssign)
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)]):
            statement.unpacks = True
            statement.is_record &= list(map(ast.unparse, targets)) == list(statement.assigns)
    if isinstance(record, ast.Call):
        statement.maker = _chain(record.func, bound)
        statement.is_record &= statement.maker is not None


def _items(node: ast.AST | None) -> list[tuple[object, ast.expr]]:
    """Those that are no constants, each with its name or position."""
    listed: list[ast.expr] = []
    named: list[tuple[object, ast.expr]] = []
    match node:
        case ast.Tuple(elts=listed) | ast.List(elts=listed):
            pass
        case ast.Call(args=listed, keywords=keywords):
            named = [(each.arg, each.value) for each in keywords]
        case ast.Dict(keys=keys, values=values):
            names = (key.value if isinstance(key, ast.Constant) else None for key in keys)
            named = list(zip(names, values, strict=True))
        case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item) | ast.DictComp(value=item):
            named = [(None, item)]
    is_counted = not any(isinstance(each, ast.Starred) for each in listed)
    items = [*((n if is_counted else None, each) for n, each in enumerate(listed)), *named]
    return [(key, item) for key, item in items if not isinstance(item, ast.Constant)]


def _makes_set(node: ast.AST) -> bool:
    match node:
        case ast.Set() | ast.SetComp() | ast.Call(func=ast.Name(id="set" | "frozenset")):
            return True
        case ast.Call(func=ast.Attribute(attr=method)):
            return method in _SET_METHODS
        case ast.BinOp(left=ast.Call(func=ast.Attribute(attr="keys" | "items"))):
            return True
    return False


def _chain(node: ast.AST, bound: set[str]) -> Chain | None:
    step: str | Item
    match node:
        case ast.Name(id=name) if name not in bound:
            return (name,)
        case ast.Attribute(value=base, attr=step):
            pass
        case ast.Subscript(value=base, slice=ast.Constant(value=key)):
            step = Item(key)
        case ast.Subscript(value=base, slice=ast.Name(id=name)) if name not in bound:
            step = Item(None, name)
        case _:
            return None
    start = _chain(base, bound)
    return start and (*start, step)

"""Whether the source shows that a write will be undone. The plugin does the same on mypy's tree."""

import ast
import enum
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from torchguard.guard.attribution.source.locations import Location, own_nodes, statements
from torchguard.guard.attribution.source.names import (
    definitions,
    is_variable,
    last_name,
    made_by,
    methods,
    methods_of,
    qualify,
    value_of,
)
from torchguard.guard.attribution.source.spellings import Spellings
from torchguard.model import idioms

_TRY = ast.Try | ast.TryStar
_EXITS = ("__exit__", "__aexit__")


class ScopePart(enum.Enum):
    OPENS = enum.auto()
    """Something later puts the state back."""
    CLOSES = enum.auto()
    """This is the write that puts it back."""


def role_at(where: Location, spellings: Spellings, *, is_writer: bool) -> ScopePart | None:
    """`is_writer`: the write is made right here, and not in a function called from here."""
    inside = where.chain[where.chain.index(where.body) :]

    def closes() -> bool:
        return is_writer or is_restored_in(inside[-1:])

    def is_restored_in(nodes: list[Any]) -> bool:
        return (
            spellings.is_written_in(nodes, where)
            or _calls_a_saved_function(nodes, where)
            or (is_writer and _repeats(inside[-1], nodes))
        )

    if _is_held_context(where, spellings):
        return ScopePart.OPENS
    for parent, child in reversed(list(pairwise(inside))):
        if isinstance(parent, _TRY) and child in parent.finalbody and closes():
            return ScopePart.CLOSES
        around_or_after = (parent, *own_nodes(_after(parent, child)))
        finals = [node.finalbody for node in around_or_after if isinstance(node, _TRY)]
        if any(child not in final and is_restored_in(final) for final in finals):
            return ScopePart.OPENS
        if isinstance(parent, ast.With | ast.AsyncWith) and child in parent.body:  # noqa: SIM102
            if any(_restores(item.context_expr, where, spellings) for item in parent.items):
                return ScopePart.OPENS
    if _yields_a_scope(where):
        line = getattr(inside[-1], "lineno", 0)
        if is_restored_in(_after_yield(where, line)):
            return ScopePart.OPENS
        if any(node.lineno < line for node in _yields(where)) and closes():
            return ScopePart.CLOSES
    if getattr(where.function, "name", None) in idioms.CLOSERS:
        return ScopePart.CLOSES if closes() else None
    closers = list(_closers(where))
    is_closed = (
        any(map(spellings.is_written_by, closers))
        or (is_writer and any(_repeats(inside[-1], statements(c.body)) for c in closers))
        or _is_closed_from_outside(where, spellings)
    )
    return ScopePart.OPENS if is_closed else None


def _after(parent: ast.AST, child: ast.AST) -> list[ast.AST]:
    """The statements that follow `child` in its block."""
    for _, block in ast.iter_fields(parent):
        if isinstance(child, ast.stmt) and isinstance(block, list) and child in block:
            return block[block.index(child) + 1 :]
    return []


def _repeats(write: ast.AST, nodes: list[ast.AST]) -> bool:
    """Whether `nodes` call what `write` calls, as with a setter that was passed in."""
    if not isinstance(write, ast.Call) or last_name(write) == "setattr":
        return False
    callee = ast.dump(write.func)
    return any(isinstance(n, ast.Call) and ast.dump(n.func) == callee for n in own_nodes(nodes))


def _calls_a_saved_function(nodes: list[ast.AST], where: Location) -> bool:
    """As in ``undo = apply(); try: ... finally: undo()``."""
    return any(isinstance(n, ast.Call) and is_variable(n.func, where) for n in own_nodes(nodes))


def _is_held_context(where: Location, spellings: Spellings) -> bool:
    """Some contexts write when they are made. Unless it is dropped at once, one will be left."""
    *_, parent, call = where.chain
    is_context = isinstance(call, ast.Call) and qualify(call.func, where) in spellings.contexts
    return is_context and not isinstance(parent, ast.Expr)


def _yields_a_scope(where: Location) -> bool:
    decorators = getattr(where.function, "decorator_list", ())
    names = (
        (qualify(getattr(d, "func", d), where) or last_name(d)).rpartition(".")[2]
        for d in decorators
    )
    return not idioms.YIELD_SCOPES.isdisjoint(names)


def _yields(where: Location) -> list[ast.expr]:
    nodes = own_nodes(statements(where.body))
    return [node for node in nodes if isinstance(node, ast.Yield | ast.YieldFrom)]


def _after_yield(where: Location, line: int) -> list[ast.AST]:
    """The statements that come after the first `yield` from `line` on."""
    lines = [node.lineno for node in _yields(where) if node.lineno >= line]
    nodes = own_nodes(statements(where.body)) if lines else ()
    return [node for node in nodes if isinstance(node, ast.stmt) and node.lineno > min(lines)]


def _restores(context: ast.AST, where: Location, spellings: Spellings, depth: int = 2) -> bool:
    """Whether leaving the context that this expression makes puts `spellings` back."""
    made = made_by(context, where)
    if qualify(made, where) in spellings.contexts:
        return True
    if any(map(spellings.is_written_by, methods_of(value_of(made, where), _EXITS))):
        return True
    for function in definitions(made, where) if depth else ():
        if not _yields_a_scope(function):
            continue
        nodes = own_nodes(statements(function.body))
        inner = [node.context_expr for node in nodes if isinstance(node, ast.withitem)]
        if spellings.is_written_in(_after_yield(function, 0), function) or any(
            _restores(expression, function, spellings, depth - 1) for expression in inner
        ):
            return True
    return False


def _is_closed_from_outside(where: Location, spellings: Spellings) -> bool:
    """By a registered cleanup, or by a decorator."""
    openers = [where, *methods(where, tuple(idioms.RESTORING_METHODS))]
    return any(_registers_cleanup(opener, spellings) for opener in openers) or any(
        _restores(d, where, spellings) for d in getattr(where.function, "decorator_list", ())
    )


def _closers(where: Location) -> Iterator[Location]:
    """The functions beside this one that end a test or a context."""
    opener = getattr(where.function, "name", "")
    yield from methods(where, tuple(idioms.CLOSERS))
    if where.enclosing_class is None:
        module = where.up_to(where.source.tree)
        for node in where.source.tree.body:
            if getattr(node, "name", None) in idioms.RESTORING_METHODS.get(opener, ()):
                yield module.below(node)


def _registers_cleanup(where: Location, spellings: Spellings, follow_calls: bool = True) -> bool:
    nodes = list(own_nodes(statements(where.body)))
    # An ExitStack does nothing for code outside its own block.
    blocks = [node for node in nodes if isinstance(node, ast.With) and node not in where.chain]
    stacks = [b for b in blocks if any("ExitStack" in last_name(i.context_expr) for i in b.items)]
    elsewhere = set(own_nodes(stacks))
    for node in nodes:
        if not isinstance(node, ast.Call) or node in elsewhere:
            continue
        if last_name(node) in idioms.CLEANUP_REGISTRARS and spellings.is_written_in([node], where):
            return True
        if last_name(node) in idioms.CONTEXT_STACKERS and any(
            _restores(argument, where, spellings) for argument in node.args
        ):
            return True
        if follow_calls and last_name(getattr(node.func, "value", node)) == "self":
            helpers = definitions(node.func, where)
            if any(_registers_cleanup(helper, spellings, False) for helper in helpers):
                return True
    return False

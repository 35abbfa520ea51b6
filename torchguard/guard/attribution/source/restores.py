"""What is open around one line, and whether it may put a write back."""

import ast
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from torchguard.guard.attribution.source.effects import Search
from torchguard.guard.attribution.source.locations import Location, nodes_of, own_nodes
from torchguard.guard.attribution.source.names import methods, qualify
from torchguard.guard.attribution.source.values import Vague, arguments
from torchguard.model import idioms
from torchguard.model.spelling import last_word
from torchguard.model.verdict import Verdict, strongest

_TRY = ast.Try | ast.TryStar


class Reading(NamedTuple):
    verdict: Verdict
    closes: bool = False
    """The line is itself the end of a scope."""


def read_line(where: Location, search: Search, *, is_writer: bool) -> Reading:
    """`is_writer`: the write is made right here, and not in a function called from here."""
    if search.is_unaware(where.globals):
        return Reading(read_waiting(where, search))
    if _is_cleaning_up(where):
        writes = Verdict.RESTORED if is_writer else search.running(where.chain[-1:], where)
        if (verdict := strongest([writes, search.doubt(where)])) is not Verdict.BARE:
            return Reading(verdict, closes=True)
    return Reading(strongest(_open_around(where, search)))


def read_waiting(where: Location, search: Search) -> Verdict:
    """For a line at which another thread, a task or a generator stands."""
    if search.is_unaware(where.globals):
        # It may still have been given one of the program's contexts to enter.
        blocks = (node for node, _ in _path(where) if isinstance(node, ast.With | ast.AsyncWith))
        given = (item.context_expr for block in blocks for item in block.items)
        return strongest(search.leaving(c, where) for c in given if not isinstance(c, ast.Call))
    return strongest(_blocks_around(where, search, has_begun=False))


def _path(where: Location) -> list[tuple[ast.AST, ast.AST]]:
    """Parents and children, from the line out to its function."""
    return list(pairwise(where.chain[where.chain.index(where.body) :]))[::-1]


def _is_cleaning_up(where: Location) -> bool:
    if any(
        isinstance(parent, _TRY) and child in parent.finalbody for parent, child in _path(where)
    ):
        return True
    if getattr(where.function, "name", None) in idioms.CLOSERS:
        return True
    pauses = [n.lineno for n in nodes_of(where.body) if isinstance(n, ast.Yield | ast.YieldFrom)]
    return bool(pauses) and max(pauses) < where.line and _yields_a_scope(where)


def _yields_a_scope(where: Location) -> bool:
    decorators = getattr(where.function, "decorator_list", ())
    names = (qualify(getattr(d, "func", d), where) or last_word(d) for d in decorators)
    return any(name.rpartition(".")[2] in idioms.YIELD_SCOPES for name in names)


def _open_around(where: Location, search: Search) -> Iterator[Verdict]:
    *_, parent, call = where.chain
    # Some contexts write when they are made. Unless it is dropped at once, one will be left.
    is_held = isinstance(call, ast.Call) and not isinstance(parent, ast.Expr)
    if is_held and qualify(getattr(call, "func", call), where) in search.spellings.contexts:
        yield Verdict.RESTORED
    yield from _blocks_around(where, search, has_begun=True)
    yield from _closers(where, search)
    for opener in (where, *methods(where, tuple(idioms.RESTORING_METHODS))):
        yield from _registered_cleanups(opener, search)


def _blocks_around(where: Location, search: Search, *, has_begun: bool) -> Iterator[Verdict]:
    """`has_begun`: the write is under way, so a block that follows it may be meant for it."""
    for parent, child in _path(where):
        following = _after(parent, child) if has_begun else []
        for node in (parent, *own_nodes(following)):
            if isinstance(node, _TRY) and node.finalbody:
                yield search.running(node.finalbody, where)
        if isinstance(parent, ast.With | ast.AsyncWith):
            yield from (search.leaving(item.context_expr, where) for item in parent.items)
    if _yields_a_scope(where):
        yield search.resuming(where, where.line)
    elif search.resuming(where, where.line) is Verdict.RESTORED:
        yield Verdict.UNKNOWN  # Whoever drives this generator may run it to its end.
    for decorator in getattr(where.function, "decorator_list", ()):
        # One that is no context wraps the function, and so has a frame of its own on the stack.
        if not isinstance(decorator, ast.Call):
            continue
        # `wraps` is handed the very function that writes, and never calls it.
        is_wraps = qualify(decorator.func, where) == "functools.wraps"
        if not is_wraps and search.leaving(decorator, where) is Verdict.RESTORED:
            yield Verdict.RESTORED


def _after(parent: ast.AST, child: ast.AST) -> list[ast.AST]:
    """The statements that follow `child` in its block."""
    for _, block in ast.iter_fields(parent):
        if isinstance(child, ast.stmt) and isinstance(block, list) and child in block:
            return block[block.index(child) + 1 :]
    return []


def _closers(where: Location, search: Search) -> Iterator[Verdict]:
    """The functions beside this one that end a test or a context."""
    for closer in methods(where, tuple(idioms.CLOSERS)):
        own = closer.with_variables(where, "self")
        yield search.running_each(nodes_of(own.body), own)
    if where.enclosing_class is None:
        for name in idioms.RESTORING_METHODS.get(getattr(where.function, "name", ""), ()):
            if name in where.globals:
                yield search.calling(where.globals[name], [], {}, where)


def _registered_cleanups(where: Location, search: Search) -> Iterator[Verdict]:
    """Those that this function registers, before the write or after it."""
    nodes = nodes_of(where.body)
    # An ExitStack does nothing for code outside its own block.
    blocks = [node for node in nodes if isinstance(node, ast.With) and node not in where.chain]
    stacks = [b for b in blocks if any("ExitStack" in last_word(i.context_expr) for i in b.items)]
    elsewhere = set(own_nodes(stacks))
    for node in nodes:
        if not isinstance(node, ast.Call) or node in elsewhere:
            continue
        if last_word(node) in idioms.CONTEXT_STACKERS:
            yield from (search.leaving(argument, where) for argument in node.args)
        elif last_word(node) in idioms.CLEANUP_REGISTRARS and node.args:
            functions, *given = arguments(node, where)[0] or [[Vague.ANYTHING]]
            yield from (search.calling(function, given, {}, where) for function in functions)
            yield search.running(node.args, where)

"""Finds the cleanup code around a line: `with`, `finally`, `tearDown`, and after `yield`."""

import ast
from collections.abc import Iterator
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from itertools import pairwise
from types import ModuleType
from typing import Any

from torchguard.guard.attribution import live_objects
from torchguard.guard.attribution.live_objects import MISSING, is_a
from torchguard.guard.attribution.source.locations import (
    Location,
    end_of,
    nodes_of,
    own_nodes,
    start_of,
)
from torchguard.guard.attribution.source.names import functions_named, look_up, qualify, split
from torchguard.model import idioms

_TRY = ast.Try | ast.TryStar
_WITH = ast.With | ast.AsyncWith
_REGISTRARS = idioms.CLEANUP_REGISTRARS | idioms.CONTEXT_STACKERS


def is_in_cleanup(where: Location) -> bool:
    if any(isinstance(node, _TRY) and child in node.finalbody for node, child in _outwards(where)):
        return True
    if getattr(where.function, "name", None) in idioms.CLOSERS:
        return True
    pauses = yields_in(where)
    is_past = bool(pauses) and max(map(end_of, pauses)) <= start_of(where.chain[-1])
    return is_past and is_context_or_fixture(where)


def is_context_or_fixture(where: Location) -> bool:
    decorators = getattr(where.function, "decorator_list", ())
    names = (_name_called(getattr(d, "func", d), where) for d in decorators)
    return not idioms.YIELD_SCOPES.isdisjoint(names)


def yields_in(where: Location) -> list[ast.AST]:
    return [n for n in nodes_of(where.body) if isinstance(n, ast.Yield | ast.YieldFrom)]


def open_contexts(where: Location) -> list[ast.withitem]:
    return [item for node, _ in _outwards(where) if isinstance(node, _WITH) for item in node.items]


def open_blocks(where: Location) -> Iterator[ast.AST]:
    """The contexts, `finally` blocks and looped-over generators that this line is inside."""
    for item in open_contexts(where):
        yield item.context_expr
        if isinstance(item.optional_vars, ast.Name):
            yield ast.Name(item.optional_vars.id, ast.Load())
    for decorator in getattr(where.function, "decorator_list", ()):
        # `wraps` is handed the very function that writes, and never calls it.
        if isinstance(decorator, ast.Call) and qualify(decorator.func, where) != "functools.wraps":
            yield decorator
    for node, _ in _outwards(where):
        if isinstance(node, _TRY):
            yield from node.finalbody
        elif isinstance(node, ast.For | ast.AsyncFor) and node.iter not in where.chain:
            is_generator = any(_is_generator(part, where) for part in ast.walk(node.iter))
            if is_generator:
                yield from (node.iter, ast.Attribute(node.iter, "__iter__", ast.Load()))


def later_cleanups(where: Location) -> Iterator[ast.AST]:
    """A `finally` further down, and what is registered there with a test or an ExitStack."""
    for node in _later(where):
        if isinstance(node, _TRY):
            yield from node.finalbody
        elif isinstance(node, ast.Call) and _name_called(node.func, where) in _REGISTRARS:
            yield from node.args


def after_yield(where: Location) -> list[ast.AST]:
    """What a generator does once it has paused and is resumed."""
    ahead = [end_of(p) for p in yields_in(where) if end_of(p) > start_of(where.chain[-1])]
    if not ahead:
        return []
    nodes = nodes_of(where.body)
    blocks = [n for n in nodes if isinstance(n, _WITH) and end_of(n) >= min(ahead)]
    later = [n for n in nodes if isinstance(n, ast.stmt) and start_of(n) >= min(ahead)]
    return [*later, *(item.context_expr for block in blocks for item in block.items)]


def given_later(cleanup: list[ast.AST], where: Location) -> Iterator[ast.AST]:
    """What later lines put into the variables that `cleanup` calls or loops over."""
    nodes = list(own_nodes(cleanup))
    called = [n.func for n in nodes if isinstance(n, ast.Call)]
    called += [n.iter for n in nodes if isinstance(n, ast.For | ast.comprehension)]
    paths = [_path(n) for n in (*called, *cleanup) if isinstance(n, ast.expr)]
    # After `with torch.no_grad()`, a write below `torch` gives that context nothing.
    paths = [path for path in paths if path and not _is_module(path[0], where)]
    wanted = {path[:length] for path in paths for length in range(1, len(path) + 1)}
    for node in _later(where) if wanted else ():
        match node:
            case ast.Assign(targets=targets) if wanted & set(map(_path, own_nodes(targets))):
                yield from (node.value, *targets)
            case ast.AnnAssign(value=ast.expr() as value) | ast.AugAssign(value=value):
                yield from [value] if _path(node.target) in wanted else []
            case ast.FunctionDef() | ast.ClassDef() if (node.name,) in wanted:
                yield node
            case ast.Call(func=ast.Attribute(value=receiver)) if _path(receiver) in wanted:
                yield from [] if node in where.chain else node.args


def functions_handed_on(where: Location) -> Iterator[ast.AST]:
    """Those that a function goes on to return, store or pass, such as an `undo`."""
    nodes = list(_later(where)) if where.function else []
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.Lambda | ast.FunctionDef):
            yield node
        elif isinstance(node, ast.Name | ast.Attribute) and node not in called:
            is_class = is_a(look_up(node, where).value, type)
            if not is_class and functions_named(node, where):
                yield node


def teardowns(where: Location) -> Iterator[Any]:
    """The `__exit__` or `tearDown` of the object whose method this is, or the module's own."""
    function, cls = where.function, where.enclosing_class
    if function is None:
        return
    if cls is None:
        names = idioms.RESTORING_METHODS.get(getattr(function, "name", ""), ())
        yield from (where.globals.get(name) for name in names)
        return
    *_, method = (f for f in where.functions() if cls in where.up_to(f).chain or f is function)
    first = [parameter.arg for parameter in (*method.args.posonlyargs, *method.args.args)][:1]
    known = [where.variables().get(name, MISSING) for name in first]
    for owner in (*known, where.globals.get(cls.name, MISSING)):
        yield from live_objects.cleanups_of(owner)
        yield from live_objects.methods(owner, idioms.CLOSERS)


def _name_called(node: ast.AST, where: Location) -> str:
    """A method's name, or a function's own: not that of the variable that holds it."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return (qualify(node, where) or "").rpartition(".")[2]


def _outwards(where: Location) -> list[tuple[ast.AST, ast.AST]]:
    """Parents and children, from the line out to its function."""
    return list(pairwise(where.chain[where.chain.index(where.body) :]))[::-1]


def _later(where: Location) -> Iterator[ast.AST]:
    """All in this statement, and in those that follow it in the blocks around it."""
    following: list[ast.AST] = []
    for parent, child in _outwards(where):
        for _, block in ast.iter_fields(parent):
            if isinstance(child, ast.stmt) and isinstance(block, list) and child in block:
                is_simple = not hasattr(child, "body")
                following += block[block.index(child) + (not is_simple) :]
    return own_nodes(following)


def _path(node: ast.AST) -> tuple[str, ...]:
    root, path = split(node)
    if isinstance(root, ast.Call | ast.Subscript):
        return _path(root.func if isinstance(root, ast.Call) else root.value)
    return (root.id, *path) if isinstance(root, ast.Name) else ()


def _is_module(name: str, where: Location) -> bool:
    return is_a(look_up(ast.Name(name, ast.Load()), where).value, ModuleType)


def _is_generator(node: ast.AST, where: Location) -> bool:
    if not isinstance(node, ast.Name | ast.Attribute):
        return False
    iterate = live_objects.attribute(look_up(node, where).value, "__iter__")
    functions = (*functions_named(node, where), *live_objects.unwrapped(iterate))
    return any(f.__code__.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR) for f in functions)

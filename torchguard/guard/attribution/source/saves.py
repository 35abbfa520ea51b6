"""Whether code keeps the old value of a switch somewhere that outlives the call."""

import ast
import logging
from collections.abc import Iterator
from types import BuiltinFunctionType
from typing import Any

from torchguard.guard.attribution.live import is_a
from torchguard.guard.attribution.source import values as known
from torchguard.guard.attribution.source.effects import Search
from torchguard.guard.attribution.source.files import Function
from torchguard.guard.attribution.source.locations import Location, nodes_of
from torchguard.guard.attribution.source.names import name_of, qualify
from torchguard.guard.attribution.source.spellings import Spellings
from torchguard.model.spelling import last_word
from torchguard.model.verdict import Verdict

_ONLY_LOOKS = ast.JoinedStr | ast.BinOp | ast.If | ast.While | ast.Assert
_HANDS_OUT = ast.Return | ast.Yield | ast.Lambda | ast.arguments


def keeps_old_value(
    where: Location, search: Search, depth: int = 2, *, is_dropped: bool = False
) -> bool:
    """In this function, or in one that it calls. `is_dropped`: nobody takes what it returns."""
    body = where.body
    parents = {child: node for node in ast.walk(body) for child in ast.iter_child_nodes(node)}
    own = set(nodes_of(body))
    shared = {n for s in own if isinstance(s, ast.Global | ast.Nonlocal) for n in s.names}
    pending = [node for node in own if _reads(node, where, search, depth)]
    pending = [node for node in pending if not _comes_after(node, where)]
    seen = set(pending)
    while pending:
        node = pending.pop()
        parent = parents.get(node)
        following: list[ast.AST] = []
        if is_dropped and node in own and isinstance(parent, ast.Return):
            continue
        if node not in own or isinstance(parent, _HANDS_OUT):
            return True
        if isinstance(parent, ast.Expr) and isinstance(node, ast.Call):
            bodies = _bodies_run(node, where, search, depth)
            if any(keeps_old_value(b, search, depth - 1, is_dropped=True) for b in bodies):
                return True
        if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr):
            targets = [t for t in ast.walk(parent) if isinstance(getattr(t, "ctx", 0), ast.Store)]
            names = {target.id for target in targets if isinstance(target, ast.Name)}
            stored = [t for t in targets if isinstance(t, ast.Attribute | ast.Subscript)]
            if names & shared or (search.running(stored, where) is not Verdict.RESTORED and stored):
                return True
            following = [n for n in parents if isinstance(n, ast.Name) and n.id in names]
            following = [n for n in following if n not in targets]
        elif isinstance(parent, ast.Call) and node is not parent.func:
            if _may_keep_arguments(parent, where, search):
                return True
            following = [parent]
        elif not (parent is None or isinstance(parent, _ONLY_LOOKS | ast.stmt)):
            following = [] if node is getattr(parent, "test", None) else [parent]
        pending += [other for other in following if other not in seen]
        seen.update(following)
    return False


def _comes_after(read: Any, where: Location) -> bool:
    """Whether it can only see the new value. In a loop, that is the next turn's old one."""
    inside = where.chain[where.chain.index(where.body) + 1 :]
    statement = next((node for node in reversed(inside) if isinstance(node, ast.stmt)), None)
    if statement is None or any(isinstance(n, ast.For | ast.AsyncFor | ast.While) for n in inside):
        return False
    return bool(read.lineno > statement.end_lineno)


def is_kept_nearby(where: Location, search: Search) -> bool:
    """By the function around this one, or by its class. Or by its module, for a computed value."""
    homes: list[ast.AST] = [*list(where.functions())[1:], *filter(None, [where.enclosing_class])]
    if _writes_a_variable(where):
        homes.append(where.source.tree)
    return any(
        keeps_old_value(f, search, depth=0) for home in homes for f in _functions(home, where)
    )


def _functions(home: Any, where: Location) -> Iterator[Location]:
    inside = where.inside(home)
    if isinstance(home, Function | ast.Module):
        yield inside
    yield from (inside.below(node) for node in nodes_of(home) if isinstance(node, Function))


def _writes_a_variable(where: Location) -> bool:
    statement = next((n for n in reversed(where.chain) if isinstance(n, ast.stmt)), None)
    value = getattr(statement, "value", None)
    value = value.args[-1] if isinstance(value, ast.Call) and value.args else value
    is_torchs = value is not None and (qualify(value, where) or "").startswith("torch.")
    return not (is_torchs or isinstance(value, ast.Constant))


def writes_a_kept_value(where: Location, search: Search) -> bool:
    """As a snapshot's `restore` does: without a look at the switch, or a say in the value."""
    looks = any(_reads(node, where, search, 0) for node in nodes_of(where.body))
    return not looks and _writes_a_variable(where) and is_kept_nearby(where, search)


def _reads(node: ast.AST, where: Location, search: Search, depth: int) -> bool:
    spellings = search.spellings
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        return node.attr in spellings.last_names and (
            qualify(node, where) in spellings.attributes
            or any(
                f"{name_of(holder)}.{node.attr}" in spellings.attributes
                for holder in known.values(node.value, where)
            )
        )
    if not isinstance(node, ast.Call):
        return False
    if qualify(node.func, where) in spellings.getters or _gets_indirectly(node, where, spellings):
        return True
    if last_word(node) == "getattr" and len(node.args) > 1:
        store = ast.Call(ast.Name("setattr"), node.args[:2], [])
        return search.running_each([store], where) is not Verdict.BARE
    bodies = _bodies_run(node, where, search, depth)
    return any(keeps_old_value(body, search, depth - 1) for body in bodies)


def _bodies_run(call: ast.Call, where: Location, search: Search, depth: int) -> Iterator[Location]:
    """The program's own functions that this call has run, if it came before the write."""
    if not depth or call in where.chain or call.lineno > where.line > 0:
        return
    callees = known.values(call.func, where)
    callees += [m for c in callees if is_a(c, type) for m in known.members(c, "__init__")]
    bodies = (known.entered(c, [], {}) for c in callees if not _is_foreign(c, search))
    yield from filter(None, bodies)


def _gets_indirectly(call: ast.Call, where: Location, spellings: Spellings) -> bool:
    """By a name in a string, or by a getter that a variable or a table holds."""
    if not call.args:
        return any(map(spellings.is_getter, known.values(call.func, where)))
    if last_word(call) not in ("getattr", "attrgetter", "methodcaller"):
        return False
    given = (value for argument in call.args for value in known.values(argument, where))
    names = {value.rpartition(".")[2] for value in given if type(value) is str}
    # `getattr` names the holder too, so an attribute that it reads is judged more exactly.
    attributes = spellings.attributes if last_word(call) == "attrgetter" else ()
    return any(dotted.rpartition(".")[2] in names for dotted in (*spellings.getters, *attributes))


def _is_foreign(callee: Any, search: Search) -> bool:
    function, _ = known.unwrapped(callee)
    return type(function) is type(_reads) and search.is_foreign(function.__globals__)


def _may_keep_arguments(call: ast.Call, where: Location, search: Search) -> bool:
    """Not if it only prints or converts them, or sets the switch with them there and then."""
    if qualify(call.func, where) in search.spellings.functions:
        return False
    for callee in known.values(call.func, where):
        if is_a(callee, known.Bound) and is_a(callee.receiver, logging.Logger | str):
            continue
        module = (name_of(callee) or "").partition(".")[0]
        if is_a(callee, BuiltinFunctionType | type) and module == "builtins":
            continue
        is_restore = known.is_program(callee) and search.calling(callee, [], {}, where)
        if module not in ("logging", "_warnings") and is_restore is not Verdict.RESTORED:
            return True
    return False

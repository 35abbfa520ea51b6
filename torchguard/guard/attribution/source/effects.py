"""Whether running some code may write a switch: it does, it cannot, or it cannot be told."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any

from torchguard.guard.attribution import live
from torchguard.guard.attribution.live import is_a
from torchguard.guard.attribution.origins import is_other_package
from torchguard.guard.attribution.source import values as known
from torchguard.guard.attribution.source.locations import (
    Location,
    locate_frame,
    nodes_of,
    own_nodes,
)
from torchguard.guard.attribution.source.names import name_of, qualify
from torchguard.guard.attribution.source.spellings import Spellings
from torchguard.guard.attribution.source.values import Bound, Instance, Started, Vague, values
from torchguard.model import idioms
from torchguard.model.verdict import Verdict, strongest
from torchguard.torch_state.private.dynamo import is_compilers_own

_FUNCTION_BUDGET = 200
_DEPTH = 12
_FOREIGN_DEPTH = 3
_HANDED_OVER = 256


@dataclass
class Search:
    """Its answers are about the code at hand: RESTORED if that writes, BARE if it cannot."""

    spellings: Spellings
    package: str
    """The writer's."""
    _budget: int = _FUNCTION_BUDGET
    _open: list[ast.AST] = field(default_factory=list)

    def is_foreign(self, module_globals: dict[str, Any]) -> bool:
        """Another installed package knows nothing of this write: only what it shows counts."""
        return is_other_package(module_globals, self.package)

    def is_unaware(self, module_globals: dict[str, Any]) -> bool:
        """Foreign, and without a name from torch. Reading all of pytest would take seconds."""
        if not self.is_foreign(module_globals):
            return False
        return not any((name_of(v) or "")[:5] == "torch" for v in list(module_globals.values()))

    def doubt(self, where: Location | None) -> Verdict:
        return Verdict.BARE if where and self.is_foreign(where.globals) else Verdict.UNKNOWN

    def running(self, nodes: Iterable[ast.AST], where: Location) -> Verdict:
        return self.running_each(own_nodes(nodes), where)

    def running_each(self, nodes: Iterable[ast.AST], where: Location) -> Verdict:
        # Assignments first: they are cheap, and spare us following the calls.
        ordered = sorted(nodes, key=lambda node: not isinstance(node, ast.Attribute))
        return strongest(self._node(node, where) for node in ordered)

    def leaving(self, context: ast.AST, where: Location) -> Verdict:
        """The end of the context that this expression gives."""
        return strongest(self._ways_to_leave(context, where))

    def resuming(self, where: Location, line: int) -> Verdict:
        """What a generator does after its first `yield` from `line` on."""
        nodes = nodes_of(where.body)
        pauses = [n for n in nodes if isinstance(n, ast.Yield | ast.YieldFrom) and n.lineno >= line]
        if not pauses:
            return Verdict.BARE
        first = min(pause.lineno for pause in pauses)
        blocks = [n for n in nodes if isinstance(n, ast.With | ast.AsyncWith)]
        open_items = [i for b in blocks if (b.end_lineno or 0) >= first for i in b.items]
        later = self.running_each((n for n in nodes if getattr(n, "lineno", 0) > first), where)
        return strongest([later, *(self.leaving(i.context_expr, where) for i in open_items)])

    def handing_over(self, given: Iterable[Any], where: Location | None = None) -> Verdict:
        """What torch or Python may do with these values: call them, close them, set one by name."""
        flat = list(_flattened(given))
        names = {value for value in flat if type(value) is str}
        holders = set(map(name_of, flat))
        for dotted in self.spellings.attributes:
            holder, _, name = dotted.rpartition(".")
            if dotted in names or (name in names and not {holder}.isdisjoint(holders | names)):
                return Verdict.RESTORED
        functions = (v for v in flat if is_a(v, Location | Bound | Started) or _is_routine(v))
        return strongest(self.calling(function, [], {}, where) for function in functions)

    def calling(
        self, callee: Any, given: list[Any], named: dict[str, Any], where: Location | None
    ) -> Verdict:
        function, receiver = known.unwrapped(callee)
        if self.spellings.is_setter(function):
            return Verdict.RESTORED
        if any(function is opaque for opaque in (Vague.ANYTHING, None, exec, eval)):
            return self.doubt(where)
        if len(self._open) > _DEPTH:
            return self.doubt(where)
        if is_a(function, Started):
            return self._within(function.body, partial(self.resuming, function.body, 0))
        if frame := live.frame_of(function):
            is_unaware = self.is_unaware(frame.f_globals) or is_compilers_own(frame)
            body = None if is_unaware else locate_frame(frame)
            return self._within(body, partial(self.resuming, body, 0)) if body else Verdict.BARE
        if is_a(function, type):
            made = known.members(Instance(function), "__init__")
            return strongest(self.calling(method, given, named, where) for method in made)
        if type(function) is FunctionType and self.is_foreign(function.__globals__):
            is_near = len(self._open) < _FOREIGN_DEPTH
            is_followed = is_near and not self.is_unaware(function.__globals__)
            body = known.entered(callee, given, named) if is_followed else None
        elif (body := known.entered(callee, given, named)) is None and known.is_program(callee):
            if type(function) is FunctionType:
                return Verdict.UNKNOWN  # Its source is missing, or has changed.
            if type(method := live.class_attribute(type(function), "__call__")) is FunctionType:
                return self.calling(Bound(method, function), given, named, where)
        if body is not None:
            return self._within(body, partial(self.running_each, nodes_of(body.body), body))
        handed = [*named, *(value for part in (*given, *named.values()) for value in part)]
        handed += _carried_by(function) + [c for [r] in receiver for c in _carried_by(r)]
        return self._nested(ast.Pass(), partial(self.handing_over, handed, where))

    def _within(self, body: Location, search: partial[Verdict]) -> Verdict:
        if self.is_unaware(body.globals):
            return Verdict.BARE
        if body.body in self._open:
            return Verdict.BARE  # It calls itself, and the outer search sees all of it.
        self._budget -= 1
        return self._nested(body.body, search) if self._budget > 0 else self.doubt(body)

    def _nested(self, node: ast.AST, search: partial[Verdict]) -> Verdict:
        self._open.append(node)
        try:
            return search()
        finally:
            self._open.pop()

    def _node(self, node: ast.AST, where: Location) -> Verdict:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            return self._storing(values(node.value, where), [node.attr], where)
        if isinstance(node, ast.withitem):
            return self.leaving(node.context_expr, where)
        if not isinstance(node, ast.Call):
            return Verdict.BARE
        name = qualify(node.func, where)
        if name in self.spellings.functions:
            return Verdict.RESTORED
        if name == "torchguard.set_flags":
            sets = any(w.arg is None or w.arg in self.spellings.keywords for w in node.keywords)
            return Verdict.RESTORED if sets else Verdict.BARE
        given, named = known.arguments(node, where)
        callees = values(node.func, where)
        if any(callee is setattr for callee in callees):
            holders, names, *_ = given or [[Vague.ANYTHING]] * 2
            return self._storing(holders, names, where)
        if not isinstance(node.func, ast.Attribute) and name is None:
            # Such as a `partial` that is made on the way.
            callees = [Vague.ANYTHING if callee is Vague.PLAIN else callee for callee in callees]
        return strongest(self.calling(callee, given, named, where) for callee in callees)

    def _storing(self, holders: list[Any], names: list[Any], where: Location) -> Verdict:
        return strongest(self._store(holder, name, where) for holder in holders for name in names)

    def _store(self, holder: Any, name: Any, where: Location) -> Verdict:
        if type(name) is str:
            cls = holder.cls if is_a(holder, Instance) else type(holder)
            field = live.class_attribute(cls, name)
            if is_a(field, property) and known.is_program(field.fset):
                return self.calling(Bound(field.fset, holder), [], {}, where)
        elif not is_a(name, Vague):
            return Verdict.BARE
        for dotted in self.spellings.attributes:
            owner, _, attribute = dotted.rpartition(".")
            if is_a(name, Vague) or name == attribute:
                if name_of(holder) == owner:
                    return Verdict.UNKNOWN if is_a(name, Vague) else Verdict.RESTORED
                if holder is Vague.ANYTHING:
                    return self.doubt(where)
        return Verdict.BARE

    def _ways_to_leave(self, context: ast.AST, where: Location) -> Iterator[Verdict]:
        for call in own_nodes([context]):
            if isinstance(call, ast.Call):
                if qualify(call.func, where) in self.spellings.contexts:
                    yield Verdict.RESTORED
                if not any(map(_has_source, values(call.func, where))):
                    # As with `closing(saved)` or `mock.patch.object(holder, name)`.
                    given, named = known.arguments(call, where)
                    handed = [value for part in (*given, *named.values()) for value in part]
                    yield self.handing_over([*named, *handed], where)
                    if qualify(call.func, where) in ("contextlib.closing", "contextlib.aclosing"):
                        yield from self._methods(handed, ("close", "aclose"), where)
        for value in values(context, where):
            if is_a(value, Vague | Started):
                yield self.calling(value, [], {}, where)
            elif name_of(type(value)) in self.spellings.contexts:
                yield Verdict.RESTORED
            else:
                yield from self._methods([value], idioms.EXITS, where)

    def _methods(
        self, owners: list[Any], names: Iterable[str], where: Location
    ) -> Iterator[Verdict]:
        for owner in owners:
            cls = owner.cls if is_a(owner, Instance) else type(owner)
            for name in names:
                if (
                    is_a(owner, Vague | Started)
                    or live.class_attribute(cls, name) is not live.MISSING
                ):
                    yield from (self.calling(m, [], {}, where) for m in known.members(owner, name))


def _has_source(callee: Any) -> bool:
    return is_a(callee, Location) or known.is_program(callee)


def _is_routine(value: Any) -> bool:
    is_function = type(value).__module__ in ("builtins", "functools") or name_of(value) is not None
    return (callable(value) and is_function and not is_a(value, type)) or bool(live.frame_of(value))


def _carried_by(value: Any) -> list[Any]:
    """What a wrapper, a context or a stack of the standard library's was given to call later."""
    if is_a(value, partial):
        return [value.func, value.args]
    if type(value) is FunctionType:
        return list(known.closure(value).values())
    if live.frame_of(value):
        return [value]
    generator = live.own_attributes(value).get("gen")
    return [generator] if live.frame_of(generator) else live.cleanups_of(value)


def _flattened(given: Iterable[Any], depth: int = 3) -> Iterator[Any]:
    for value in given:
        if not is_a(value, live.CONTAINERS):
            yield value
        elif depth:
            yield from _flattened(live.contents(value, _HANDED_OVER >> 2 * (3 - depth)), depth - 1)

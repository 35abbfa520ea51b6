"""Tracks ``old = torch.backends...``: where a setting's value is saved, and written back."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, TypeAlias

from mypy import nodes as n

from torchguard.analysis.project.reachability import ReachableMarks
from torchguard.analysis.state.changes import RNG_STATE, Change, changed_by
from torchguard.analysis.state.known_libraries import ALL_STATE, LOGGING_METHODS
from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.tree.names import find_binding, own_attribute
from torchguard.analysis.tree.outline import Binding, Call, Namespace, Site
from torchguard.analysis.tree.syntax import CHILDREN, argument, as_code, last_name
from torchguard.model.pytorch import names as known
from torchguard.model.pytorch.switch import Switch

_READERS = {
    **{
        reader: switch
        for switch in ALL_STATE
        for reader in (switch.attribute, switch.getter, known.OTHER_GETTERS.get(switch.name))
        if reader
    },
    **{
        name.replace(".set_", ".get_").replace(".load_", "."): RNG_STATE
        for name in known.RNG_STATE_SETTERS
    },
}
_ONLY_LOOK = ("torch.", "torchguard.", "numpy.", "logging.", "warnings.")


class _Reading(NamedTuple):
    switch: Switch
    is_old: bool
    """It was read before its function wrote the switch."""


_Value: TypeAlias = tuple[n.Expression | str, Namespace]
"""An expression in its scope, or the name of an attribute in its class."""


class SavedValues:
    def __init__(self, module: ResolvedModule, changes: list[Change]) -> None:
        self._module = module
        self._first_write = {(c.site.function, c.switch): c.site.line for c in reversed(changes)}
        # None marks a value that was computed from a reading, and so is no longer that reading.
        self._readings: ReachableMarks[_Value, _Reading | None] = ReachableMarks(self._sources)
        self._kept_by: dict[Namespace, set[Switch]] = {}
        self._kept_from: dict[Namespace, dict[Switch, int]] = {}
        self._constructed: dict[tuple[Namespace, str, Switch], bool] = {}

    def outlives(self, site: Site, switch: Switch) -> bool:
        """Whether the value from before `site` is kept where it outlives the call."""
        function = site.function
        if self._kept_since(function).get(switch, sys.maxsize) <= site.line:
            return True
        homes = (function.parent, function.owner_class)
        return any(home and home.parent and switch in self._kept(home) for home in homes)

    def is_saved(self, value: n.Expression | None, scope: Namespace, switch: Switch) -> bool:
        """Whether `value` was read from `switch`, and then kept in a variable or on an object."""
        if value is None:
            return False
        marks = self._readings[value, scope]
        return None not in marks and any(mark and mark.switch is switch for mark in marks)

    def is_written_back(self, change: Change) -> bool:
        if change.through in known.RNG_STATE_SETTERS:
            return True
        value, scope, switch = change.value, change.site.context.scope, change.switch
        if switch is RNG_STATE or not isinstance(value, n.NameExpr | n.MemberExpr | n.IndexExpr):
            return False
        if self.is_saved(value, scope, switch):
            return True
        owner = scope.owner_class
        if not (owner and isinstance(value, n.MemberExpr) and as_code(value.expr) == "self"):
            return False
        if (key := (owner, value.name, switch)) not in self._constructed:
            given = list(self._given_to_constructor(owner, value.name))
            self._constructed[key] = bool(given) and all(self.is_saved(*g, switch) for g in given)
        return self._constructed[key]

    def _kept_since(self, function: Namespace) -> dict[Switch, int]:
        """The line from which each old value is kept, by `function` or by what it calls."""
        if function not in self._kept_from:
            module, since = self._module, dict.fromkeys(self._kept(function), 0)
            for call in module.calls_in[function]:
                name = module.callees[call].replace("().", ".")
                if callee := module.functions.get(name) or module.functions.get(f"{name}.__init__"):
                    for switch in self._kept(callee):
                        since.setdefault(switch, call.line)
            self._kept_from[function] = since
        return self._kept_from[function]

    def _kept(self, scope: Namespace) -> set[Switch]:
        if scope not in self._kept_by:
            values: Iterable[_Value] = self._escaping.get(scope, ())
            if scope.kind == "class":
                values = [(name, scope) for name in scope.attributes]
            marks = {mark for value in values for mark in self._readings[value]}
            kept = {mark.switch for mark in marks if mark and mark.is_old}
            for call in self._module.calls_in[scope]:
                kept |= self._saved_by_call(call)
            self._kept_by[scope] = kept
        return self._kept_by[scope]

    def _saved_by_call(self, call: Call) -> set[Switch]:
        """The switches whose old value `call` may keep, and not just print or write back."""
        callee, name = self._module.callees[call], last_name(call.node)
        if self._only_looks(call.node, callee) or callee == f"builtins.{name}":
            return set()
        marks = (m for value in call.node.args for m in self._readings[value, call.context.scope])
        given = {mark.switch for mark in marks if mark and mark.is_old}
        return given - changed_by(
            self._module.lookup.actions(callee) if given and call.discarded else ()
        )

    @staticmethod
    def _only_looks(call: n.CallExpr, callee: str) -> bool:
        name, function = last_name(call), call.callee
        formats = isinstance(function, n.MemberExpr) and isinstance(function.expr, n.StrExpr)
        is_report = name in LOGGING_METHODS or name.startswith("assert")
        return formats or is_report or callee.startswith(_ONLY_LOOK)

    @cached_property
    def _escaping(self) -> dict[Namespace, list[_Value]]:
        """The values that each function returns, stores, or leaves to another function."""
        outline = self._module.outline
        found: dict[Namespace, list[_Value]] = defaultdict(list)
        for store in outline.stores:
            if store.value and self._module.name_of(store.node, store) not in _READERS:
                found[store.function].append((store.value, store.context.scope))
        for scope in (outline.top, *outline.definitions):
            found[scope] += [
                (value, scope) for value in (*scope.returns, *scope.escaping_values) if value
            ]
            for name in scope.mentions - scope.bindings.keys():
                if (binding := find_binding(name, scope, sys.maxsize)) is not None:
                    found[binding.scope] += _values([binding])
        return found

    def _sources(self, value: _Value) -> tuple[list[_Reading | None], list[_Value]]:
        module, (expr, scope) = self._module, value
        if isinstance(expr, str):
            return [], _values(scope.attributes[expr])
        name = module.name_of(expr, scope)
        if switch := _READERS.get(name.removesuffix("()")):
            binding = isinstance(expr, n.NameExpr) and find_binding(expr.name, scope, expr.line)
            if binding and isinstance(binding.value, n.Expression):
                return [], _values([binding])
            is_old = expr.line <= self._first_write.get((scope, switch), sys.maxsize)
            if not own_attribute(expr, scope):
                return [_Reading(switch, is_old)], []
        if isinstance(expr, n.NameExpr):
            return [], _values(filter(None, [find_binding(expr.name, scope, expr.line)]))
        if isinstance(expr, n.MemberExpr) and scope.owner_class and own_attribute(expr, scope):
            return [], [(expr.name, scope.owner_class)]
        if isinstance(expr, n.ConditionalExpr):
            return [], [(expr.if_expr, scope), (expr.else_expr, scope)]
        if isinstance(expr, n.CallExpr):
            if function := module.functions.get(name.removesuffix("()")):
                returned = [(part, function) for part in function.returns if part]
                # One that is given a back end may return any of its switches.
                holders = {module.name_of(part, scope) for part in expr.args} - {"torch"}
                read = (s for at, s in _READERS.items() if at.rpartition(".")[0] in holders)
                given = [(part, scope) for part in expr.args]
                return [_Reading(switch, True) for switch in read], [*returned, *given]
            if last_name(expr) == "attrgetter":
                paths = tuple(f".{p.value}" for p in expr.args if isinstance(p, n.StrExpr))
                return [_Reading(s, True) for at, s in _READERS.items() if at.endswith(paths)], []
            if self._only_looks(expr, name):
                return [], []
        parts = CHILDREN[type(expr)](expr) if type(expr) in CHILDREN else ()
        is_computed = isinstance(expr, n.UnaryExpr | n.OpExpr)
        return [None] if is_computed else [], [(part, scope) for part in parts if part]

    def _given_to_constructor(
        self, owner: Namespace, name: str
    ) -> Iterator[tuple[n.Expression | None, Namespace]]:
        """For ``self.name``: what the module passes for it, wherever it makes an instance."""
        body = owner.node.defs.body if isinstance(owner.node, n.ClassDef) else ()
        fields = (s for s in body if isinstance(s, n.AssignmentStmt) and s.new_syntax)
        if assigned := owner.attributes.get(name):
            _, stored, method, _ = assigned[0]
            if len(assigned) > 1 or method.name != "__init__" or not isinstance(stored, n.NameExpr):
                return
            name, parameters = stored.name, list(method.parameters[1:])
        else:
            parameters = [as_code(field.lvalues[0]) for field in fields]
        if name in parameters:
            for call in self._calls_by_callee[self._module.names.of_definition(owner)]:
                yield argument(call.node, parameters.index(name), name), call.context.scope

    @cached_property
    def _calls_by_callee(self) -> dict[str, list[Call]]:
        calls = defaultdict(list)
        for call, callee in self._module.callees.items():
            calls[callee].append(call)
        return calls


def _values(bindings: Iterable[Binding]) -> list[_Value]:
    return [(b.value, b.scope) for b in bindings if isinstance(b.value, n.Expression)]

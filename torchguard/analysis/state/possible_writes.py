"""Which torch settings a piece of code may write. Code that cannot be resolved may write all."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeAlias

from mypy import nodes as n

from torchguard.analysis.project.reachability import ReachableMarks
from torchguard.analysis.project.summarize import set_attribute
from torchguard.analysis.state.changes import Change, changed_by
from torchguard.analysis.state.known_libraries import (
    ALL_STATE,
    PLAIN_METHODS,
    RUNS_ARGUMENTS,
    is_known_library,
    restored_by_context,
)
from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.tree.names import find_binding, own_attribute
from torchguard.analysis.tree.outline import Binding, Call, Namespace, Site, Store
from torchguard.analysis.tree.syntax import CHILDREN, argument, base_expressions, last_name
from torchguard.model.idioms import EXITS
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE
from torchguard.model.pytorch.switch import Switch

_Question: TypeAlias = tuple[Callable[..., "_Answer"], *tuple[Hashable, ...]]
"""A method below, and its arguments. `used` says that a value is called or entered: if it is only
handed on, nothing but what it visibly does counts."""
_Answer: TypeAlias = Iterator[Switch | _Question]


class PossibleWrites:
    def __init__(self, module: ResolvedModule, changes: list[Change]) -> None:
        self._module, self._changes = module, changes
        self._written: ReachableMarks[_Question, Switch] = ReachableMarks(_ask)

    def running(self, site: Site) -> frozenset[Switch]:
        return self._written[self._site, site]

    def calling(self, function: Namespace) -> frozenset[Switch]:
        return self._written[self._definition, function]

    def using(self, value: n.Expression, scope: Namespace) -> frozenset[Switch]:
        """What calling `value`, or exiting it as a context manager, may write."""
        return self._written[self._value, value, scope, True]

    def wrapping(self, function: Namespace) -> frozenset[Switch]:
        """What the ``with`` and ``finally`` blocks of a decorator or fixture may write."""
        return self._written[self._wrapper, function]

    def decorating(self, decorator: n.Expression, scope: Namespace) -> frozenset[Switch]:
        name = self._module.name_of(decorator, scope).removesuffix("()")
        function = self._module.functions.get(name)
        if function and not function.yields_a_scope:
            return self.wrapping(function)
        summary, _ = self._module.lookup.split(name)
        if summary and not summary.installed and not function:
            home = self._module.lookup.home(name)
            return frozenset() if self._is_scope(name) else self._written[self._written_in, home]
        is_accessor = last_name(decorator) in ("setter", "getter", "deleter")
        return frozenset() if is_accessor else self.using(decorator, scope)

    @cached_property
    def run_at_scope_exit(self) -> set[Namespace]:
        """The functions that the end of some scope may run."""
        sites = (site for sites in self._sites.values() for site in sites)
        pending: list[_Question] = [(self._site, site) for site in sites if site.closes_scope]
        seen = set(pending)
        while pending:
            new = {*_ask(pending.pop())[1]} - seen
            seen |= new
            pending += new
        asked = (about for method, *about in seen if method == self._definition)
        return {scope for about in asked for scope in about if isinstance(scope, Namespace)}

    def sites_in(self, function: Namespace) -> list[Site]:
        return self._sites.get(function, [])

    def _site(self, site: Site) -> _Answer:
        yield from self._changed_at.get(site, ())
        if isinstance(site, Store) and site not in self._changed_at:
            name = site.node.name
            yield self._members, name  # It may be a property.
            if not self._module.name_of(site.node.expr, site):
                yield from (s for path, s in BY_ATTRIBUTE.items() if path.endswith(f".{name}"))
        elif isinstance(site, Call):
            is_plain = isinstance(site.node.callee, n.MemberExpr) and (
                last_name(site.node) in PLAIN_METHODS
            )
            yield self._value, site.node, site.context.scope, not is_plain

    def _value(self, expr: n.Expression, scope: Namespace, used: bool) -> _Answer:
        module = self._module
        if isinstance(expr, n.CallExpr):
            yield from self._call(expr, scope, used)
        elif isinstance(expr, n.NameExpr) and (found := find_binding(expr.name, scope, expr.line)):
            yield (
                self._variable,
                found.scope.outer_names.get(expr.name, found.scope),
                expr.name,
                used,
            )
        elif function := module.functions.get(name := module.name_of(expr, scope)):
            yield self._definition, function
        elif isinstance(expr, n.NameExpr):
            yield self._foreign, name, used
        elif isinstance(expr, n.MemberExpr):
            yield from self._attribute(expr, name, scope, used)
        elif isinstance(expr, n.ConditionalExpr):
            yield from ((self._value, arm, scope, used) for arm in (expr.if_expr, expr.else_expr))
        elif children := CHILDREN.get(type(expr)):
            is_lookup = isinstance(expr, n.IndexExpr | n.AwaitExpr | n.StarExpr)
            yield from ALL_STATE if used and is_lookup else ()
            used = used and isinstance(expr, n.OpExpr) and expr.op in ("and", "or")
            yield from ((self._value, part, scope, used) for part in children(expr) if part)

    def _call(self, call: n.CallExpr, scope: Namespace, used: bool) -> _Answer:
        module = self._module
        callee = module.name_of(call.callee, scope)
        # Whatever is given a back end and the name of an attribute is about that attribute.
        named = set_attribute(call, 0, scope, module.names) or ""
        if named in BY_ATTRIBUTE and callee != "builtins.getattr":
            yield BY_ATTRIBUTE[named]
        elif callee == "builtins.setattr" and isinstance(name := argument(call, 1), n.StrExpr):
            yield from (s for path, s in BY_ATTRIBUTE.items() if path.endswith(f".{name.value}"))
        else:
            yield from restored_by_context(callee, call)
            yield self._value, call.callee, scope, used
            for position, value in enumerate(call.args):
                runs = used and position == 0 and callee in RUNS_ARGUMENTS
                yield self._value, value, scope, runs
                if not is_known_library(callee) and (holder := module.name_of(value, scope)):
                    yield from (s for at, s in BY_ATTRIBUTE.items() if at.startswith(f"{holder}."))

    def _attribute(self, expr: n.MemberExpr, name: str, scope: Namespace, used: bool) -> _Answer:
        if own_attribute(expr, scope):
            yield self._own_attribute, scope.owner_class, expr.name, used
        elif is_known_library(name) and expr.name not in self._stored:
            yield self._foreign, name, used
        else:
            yield self._foreign, name, used
            yield self._members, expr.name
            yield self._value, expr.expr, scope, False

    def _variable(self, home: Namespace, name: str, used: bool) -> _Answer:
        return self._bound(home.bindings.get(name, ()), used)

    def _own_attribute(self, owner: Namespace, name: str, used: bool) -> _Answer:
        return self._bound(owner.attributes[name], used)

    def _members(self, name: str) -> _Answer:
        """Whatever this module offers under that name, on any object."""
        yield from self._bound(self._class_members.get(name, ()), used=False)
        yield from self._bound(self._stored.get(name, ()), used=False)

    def _bound(self, bindings: Iterable[Binding], used: bool) -> _Answer:
        for _, value, scope, _ in bindings:
            if isinstance(value, Namespace):
                yield self._definition, value
            elif isinstance(value, n.Expression):
                yield self._value, value, scope, used
            else:
                yield self._foreign, self._module.lookup.resolve(value) if value else "", used

    def _definition(self, scope: Namespace) -> _Answer:
        if isinstance(scope.node, n.ClassDef):
            for name in (*EXITS, "close", "__call__"):
                yield from self._bound(scope.bindings.get(name, ()), used=True)
            is_context = any(name in scope.bindings for name in EXITS)
            for base in base_expressions(scope.node):
                yield self._value, base, scope.parent, not is_context
            return
        for site in self.sites_in(scope):
            # What a context sets on the way in, it does not put back.
            is_setting = site in self._changed_at and (not isinstance(site, Call) or site.discarded)
            if site.closes_scope or not (scope.yields_a_scope and is_setting):
                yield self._site, site
        yield from ((self._value, manager, scope, True) for manager in scope.enters)
        yield from ((self._value, value, scope, False) for value in scope.returns if value)

    def _wrapper(self, function: Namespace) -> _Answer:
        for site in self.sites_in(function):
            yield from [(self._site, site)] if site.closes_scope else ()
        yield from ((self._value, manager, function, True) for manager in function.enters)
        inner = (b.value for bindings in function.bindings.values() for b in bindings)
        yield from ((self._wrapper, scope) for scope in inner if isinstance(scope, Namespace))

    def _foreign(self, name: str, used: bool) -> _Answer:
        lookup = self._module.lookup
        if name in BY_ATTRIBUTE:
            return
        name = name.replace("()", "") if not name.startswith("builtins.") else name
        yield from restored_by_context(name)
        yield from changed_by(lookup.closing_actions(name)) if not is_known_library(name) else ()
        yield from changed_by([name] if is_known_library(name) else lookup.actions(name))
        if used and not is_known_library(name) and not self._is_scope(name):
            is_read = lookup.function(name) or lookup.class_(name)
            yield from [(self._imported, lookup.home(name))] if is_read else ALL_STATE

    def _is_scope(self, name: str) -> bool:
        """Whether a summary shows what it is there to put back."""
        return bool(changed_by(self._module.lookup.closing_actions(name)))

    def _imported(self, name: str) -> _Answer:
        """A summary leaves most calls out, so its functions may do all that its imports can."""
        project = self._module.project
        if name == self._module.outline.name:
            return
        if (summary := project.summary(name)) is None or summary.installed:
            yield from ALL_STATE
            return
        yield self._written_in, name
        reach, package = project.all_imports(name), name.partition(".")[0]
        for used in summary.uses:
            # Some are no modules, but names that are imported from one.
            is_name = used.rpartition(".")[0] in summary.uses or used == package
            if not is_known_library(used) and (used in reach or not is_name):
                yield self._imported, used

    def _written_in(self, name: str) -> _Answer:
        if name != self._module.outline.name and (summary := self._module.project.summary(name)):
            for facts in summary.functions.values():
                yield from changed_by(facts.actions)

    @cached_property
    def _sites(self) -> dict[Namespace, list[Site]]:
        sites = defaultdict(list)
        for site in (*self._module.callees, *self._module.outline.stores):
            sites[site.function].append(site)
        return sites

    @cached_property
    def _changed_at(self) -> dict[Site, list[Switch]]:
        changed = defaultdict(list)
        for change in self._changes:
            changed[change.site].append(change.switch)
        return changed

    @cached_property
    def _stored(self) -> dict[str, list[Binding]]:
        stored = defaultdict(list)
        for store in self._module.outline.stores:
            stored[store.node.name].append(Binding(store.line, store.value, store.context.scope))
        return stored

    @cached_property
    def _class_members(self) -> dict[str, list[Binding]]:
        members: dict[str, list[Binding]] = defaultdict(list)
        for scope in self._module.outline.definitions:
            for name, bindings in scope.bindings.items() if scope.kind == "class" else ():
                members[name] += bindings
        return members


def _ask(question: Any) -> tuple[list[Switch], list[_Question]]:
    method, *arguments = question
    answer = list(method(*arguments))
    switches = [part for part in answer if isinstance(part, Switch)]
    return switches, [part for part in answer if not isinstance(part, Switch)]

"""Whether a change is put back. The guard judges the same idioms in Python's own syntax trees."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from mypy import nodes as n

from torchguard.analysis.project.summarize import deferred_act
from torchguard.analysis.state.changes import GRAD_MODE, STREAMS, Change, changed_by
from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.tree.names import find_binding, origins
from torchguard.analysis.tree.outline import Call, Namespace, Site
from torchguard.analysis.tree.prefilter import API_FLAGS
from torchguard.analysis.tree.syntax import argument, as_code, has_unpacking, last_name
from torchguard.model.idioms import CLOSERS, CONTEXT_STACKERS, RESTORING_METHODS
from torchguard.model.pytorch import names as known
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, SWITCHES
from torchguard.model.pytorch.switch import Switch

_RESTORED_BY: dict[str, set[Switch]] = {
    **{f"{backend}.flags": {*flags.values()} for backend, flags in BACKEND_FLAGS.items()},
    **{
        spelling: {SWITCHES[name] for name in names}
        for context, names in known.SWITCH_SCOPES.items()
        for spelling in (context, context.replace(".anomaly_mode", ""))
    },
    **{context: {STREAMS} for context in known.STREAM_SCOPES},
    **{context: {GRAD_MODE} for context in known.GRAD_MODE_SETTERS | known.GRAD_MODE_SCOPES},
}


class Restores:
    def __init__(self, module: ResolvedModule, changes: list[Change]) -> None:
        self._module, self._changes = module, changes

    @cached_property
    def lasting(self) -> list[Change]:
        """The changes that no scope puts back, and that do not put back an earlier one."""
        found: list[Change] = []
        pending: list[Change] = []
        for change in self._changes:
            if change.undoes_itself or self.covers(change.site, change.switch):
                continue
            undone = [earlier for earlier in pending if _undoes(change, earlier)]
            saved = _writes_saved_value(self._module, change)
            if undone or saved or self._undoes_other_method(change):
                pending = [earlier for earlier in pending if earlier not in undone]
            else:
                found.append(change)
                pending.append(change)
        return found

    def covers(self, site: Site, switch: Switch, callers: tuple[Namespace, ...] = ()) -> bool:
        """Whether a change of `switch` at `site` lies in a scope, or ends one."""
        function = site.function
        if site.closes_scope or function.name in CLOSERS or function in self._cleanups:
            return True
        if any(_puts_back(restored, switch) for restored in self._restored_around(site)):
            return True
        # A helper is as scoped as its callers are.
        calls = [c for c in self._module.calls_of[function] if c.function not in callers]
        inside = (*callers, function)
        return (
            bool(calls) and len(inside) < 8 and all(self.covers(c, switch, inside) for c in calls)
        )

    def _restored_around(self, site: Site) -> Iterator[Switch]:
        module, function = self._module, site.function
        for manager in site.context.managers:
            yield from self._restored_by(manager, site.context.scope)
        for change in self._changes:
            other = change.site
            if other.function is function:
                patched = change.undoes_itself and isinstance(other, Call) and other.discarded
                closes = other.closes_scope and other.line > site.line
                reaches = closes or (patched and other.line < site.line)
                if reaches and not other.context.excludes(site.context):
                    yield change.switch
        for call in module.calls_in[function]:
            if call.closes_scope and call.line > site.line:
                yield from changed_by(module.lookup.acts(module.callees[call]))
            stacks = {m for m in call.context.managers if last_name(m).endswith("ExitStack")}
            if site.line < call.line or stacks <= {*site.context.managers}:
                yield from self._arranged_by(call)
        if function is not module.outline.top:
            yield from self._restored_after(function)

    def _arranged_by(self, call: Call) -> Iterable[Switch]:
        """What `call` arranges to be put back, as ``addCleanup`` and ``enter_context`` do."""
        module = self._module
        if act := deferred_act(call, module.names):
            return changed_by(module.lookup.acts(module.lookup.resolve(act)))
        if last_name(call.node) in CONTEXT_STACKERS and call.node.args:
            return self._restored_by(call.node.args[0], call.context.scope)
        return ()

    def _restored_after(self, function: Namespace) -> Iterator[Switch]:
        """What the class, the module's teardown or a fixture puts back after `function`."""
        module, owner = self._module, function.owner_class
        if owner:
            yield from self._closed_by(module.names.of_definition(owner))
            for decorator in owner.decorators:
                yield from self._restored_by(decorator, owner)
        is_test = function.name.startswith("test") or function.name in RESTORING_METHODS
        for name, other in module.functions.items() if is_test or function.yields_a_scope else ():
            if other is function or other.owner_class not in (None, owner):
                continue
            automatic = any(
                isinstance(d, n.CallExpr) and as_code(argument(d, None, "autouse")) == "True"
                for d in other.decorators
            )
            if other.name in CLOSERS or automatic or other.name in function.parameters:
                yield from self._closed_by(name)

    def _restored_by(self, manager: n.Expression, scope: Namespace) -> Iterable[Switch]:
        if isinstance(manager, n.NameExpr):
            binding = find_binding(manager.name, scope, manager.line)
            if binding and isinstance(binding.value, n.CallExpr):
                manager, scope = binding.value, binding.scope
        name = self._module.name_of(manager, scope).removesuffix("()")
        if name == API_FLAGS and isinstance(manager, n.CallExpr):
            named = SWITCHES if has_unpacking(manager) else manager.arg_names
            return [SWITCHES[keyword] for keyword in named if keyword in SWITCHES]
        return _RESTORED_BY.get(name) or self._closed_by(name)

    def _closed_by(self, name: str) -> set[Switch]:
        acts = self._module.lookup.closing_acts(name)
        entered = (_RESTORED_BY.get(act.removesuffix("()"), ()) for act in acts if "()" in act)
        return changed_by(acts).union(*entered)

    @cached_property
    def _cleanups(self) -> set[Namespace]:
        """The functions that are handed to ``addCleanup`` and its like."""
        module = self._module
        acts = (deferred_act(call, module.names) for call in module.callees)
        return {module.functions[act] for act in acts if act in module.functions}

    def _undoes_other_method(self, change: Change) -> bool:
        """Whether it returns to torch's default what another method of its class has changed."""
        function, switch = change.site.function, change.switch
        return (
            function.owner_class is not None
            and function.name != "__init__"
            and change.code == switch.as_code(switch.default)
            and any(
                other.switch is switch
                and other.code != change.code
                and other.site.function is not function
                and other.site.function.owner_class is function.owner_class
                for other in self._changes
            )
        )


def _puts_back(restored: Switch, changed: Switch) -> bool:
    """A back end's overall precision reaches its operations, but does not put them back."""
    overall = any(switch.cell and switch.cell[1] == "all" for switch in (restored, changed))
    return restored is changed or (restored.overlaps(changed) and not overall)


def _undoes(change: Change, earlier: Change) -> bool:
    site, first = change.site, earlier.site
    return (
        change.switch is earlier.switch
        and change.switch is not STREAMS
        and site.function is first.function
        and site.context.in_main_guard == first.context.in_main_guard
        and not site.context.excludes(first.context)
        # A write under a further condition overrides the first; it does not undo it.
        and (
            {*site.context.branches} <= {*first.context.branches}
            or change.code == change.switch.as_code(change.switch.default)
        )
        and (change.code != earlier.code or change.code == "...")
    )


def _writes_saved_value(module: ResolvedModule, change: Change) -> bool:
    """Whether it was read from the same switch, and kept in a variable or on an object."""
    if change.through in known.STREAM_RESTORERS:
        return True
    if not isinstance(change.value, n.NameExpr | n.MemberExpr | n.IndexExpr):
        return False
    switch = change.switch
    readers = {switch.attribute, switch.getter, known.OTHER_GETTERS.get(switch.name)} - {None}

    def was_read(value: n.Expression | None, scope: Namespace) -> bool:
        parts = list(origins(value, scope))
        computed = any(isinstance(part, n.UnaryExpr | n.OpExpr) for part, _ in parts)
        return not computed and any(module.name_of(*part) in readers for part in parts)

    scope = change.site.context.scope
    given = list(_given_to_constructor(module, change.value, scope))
    return was_read(change.value, scope) or (bool(given) and all(was_read(*g) for g in given))


def _given_to_constructor(
    module: ResolvedModule, value: n.Expression, scope: Namespace
) -> Iterator[tuple[n.Expression | None, Namespace]]:
    """For ``self.name``: what the module passes for it, wherever it makes an instance."""
    owner = scope.owner_class
    if not (owner and isinstance(value, n.MemberExpr) and as_code(value.expr) == "self"):
        return
    name = value.name
    body = owner.node.defs.body if isinstance(owner.node, n.ClassDef) else ()
    fields = (s for s in body if isinstance(s, n.AssignmentStmt) and s.new_syntax)
    parameters = [as_code(field.lvalues[0]) for field in fields]
    if assigned := owner.attributes.get(name):
        _, stored, method, _ = assigned[0]
        if len(assigned) > 1 or method.name != "__init__" or not isinstance(stored, n.NameExpr):
            return
        name, parameters = stored.name, list(method.parameters[1:])
    if name in parameters:
        class_ = module.names.of_definition(owner)
        for call, callee in module.callees.items():
            if callee == class_:
                yield argument(call.node, parameters.index(name), name), call.context.scope

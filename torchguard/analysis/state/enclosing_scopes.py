"""Whether a ``with``, ``finally``, fixture or teardown around a write restores the setting."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from mypy import nodes as n

from torchguard.analysis.project.lookup import Lookup
from torchguard.analysis.project.summarize import deferred_action
from torchguard.analysis.state.changes import RNG_STATE, Change, changed_by
from torchguard.analysis.state.fixtures import Fixture, Fixtures
from torchguard.analysis.state.known_libraries import ALL_STATE, restored_by_context
from torchguard.analysis.state.possible_writes import PossibleWrites
from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.tree.names import find_binding
from torchguard.analysis.tree.outline import Call, Namespace, Site
from torchguard.analysis.tree.prefilter import API_FLAGS
from torchguard.analysis.tree.syntax import argument, as_code, last_name
from torchguard.model.idioms import CLEANUP_REGISTRARS, CLOSERS, CONTEXT_STACKERS
from torchguard.model.pytorch import names as known
from torchguard.model.pytorch.switch import Switch
from torchguard.model.verdict import Verdict, strongest

_Effect: TypeAlias = Mapping[Switch, Verdict]
_GPU_RESTORERS = {"torch.cuda.set_rng_state", "torch.cuda.set_rng_state_all", known.API_LOAD}


class _RestoreSites(NamedTuple):
    """The sites of one function that give one switch one verdict."""

    endings: list[Site]
    """Restores, as in a ``finally``, which cover the lines before them. The last comes first."""
    patches: list[Site]
    """Calls like ``monkeypatch.setattr``, which cover the lines after them."""
    cleanups: list[Site]


class EnclosingScopes:
    def __init__(
        self, module: ResolvedModule, changes: list[Change], writes: PossibleWrites
    ) -> None:
        self._module, self._writes, self._fixtures = module, writes, Fixtures(module)
        self._changes: dict[Namespace, list[Change]] = {}
        for change in changes:
            self._changes.setdefault(change.site.function, []).append(change)
        # Each is worked out once, however many sites it concerns.
        self._leaving: Callable[[n.Expression, Namespace, bool], _Effect] = cache(self._leave)
        self._calling = cache(self._call)
        self._closing = cache(_close)
        self._after = cache(self._after_function)
        self._after_fixture = cache(self._fixture)
        self._undoers = cache(self._find_undoers)

    def verdicts(self, site: Site, switch: Switch) -> Iterator[Verdict]:
        function, context = site.function, site.context
        for index, manager in enumerate(context.managers):
            decorates = index < len(function.decorators)
            scope = (function.parent or function) if decorates else context.scope
            yield _verdict(self._leaving(manager, scope, decorates), switch)
        for (undone, verdict), (endings, patches, cleanups) in self._undoers(function).items():
            if _puts_back(undone, switch) and (
                _any_beside(takewhile(lambda other: other.line > site.line, endings), site)
                or _any_beside(takewhile(lambda other: other.line < site.line, patches), site)
                or any(_is_arranged_for(site, cleanup) for cleanup in cleanups)
            ):
                yield verdict
        if function is not self._module.outline.top:
            yield _verdict(self._after(function), switch)

    def _find_undoers(self, function: Namespace) -> dict[tuple[Switch, Verdict], _RestoreSites]:
        module, writes = self._module, self._writes
        found: dict[tuple[Switch, Verdict], _RestoreSites] = {}

        def at(effect: _Effect) -> list[_RestoreSites]:
            return [found.setdefault(key, _RestoreSites([], [], [])) for key in effect.items()]

        callees = {module.callees[call] for call in module.calls_in[function]}
        endings: list[tuple[Site, _Effect]] = []
        for change in self._changes.get(function, ()):
            site, restored = change.site, {change.switch: Verdict.RESTORED}
            if change.through in known.RNG_STATE_SETTERS:
                # Without a ``finally`` an exception skips it, and then nothing draws any more.
                is_whole = site.closes_scope and callees & _GPU_RESTORERS
                endings.append((site, restored if is_whole else _maybe([RNG_STATE])))
            elif site.closes_scope:
                endings.append((site, restored))
            elif change.undoes_itself and isinstance(site, Call) and site.discarded:
                at(restored)[0].patches.append(site)
            elif function.first_yield is not None and function.first_yield < site.line:
                # Whoever drives this generator may run it to its end.
                endings.append((site, _maybe([change.switch])))
        stacks = self._stack_names(function)
        for site in writes.sites_in(function):
            if site.closes_scope:
                endings.append((site, _maybe(writes.running(site))))
            if not isinstance(site, Call):
                continue
            if site.closes_scope and module.callees[site] not in known.RNG_STATE_SETTERS:
                endings.append((site, self._calling(module.callees[site])))
            for undoers in at(self._arranged_by(site, stacks)):
                undoers.cleanups.append(site)
        for site, effect in sorted(endings, key=lambda ending: -ending[0].line):
            for undoers in at(effect):
                undoers.endings.append(site)
        return found

    def _stack_names(self, function: Namespace) -> set[str]:
        calls = self._module.calls_in[function]
        lines = {call.span[1] for call in calls if _is_stack(call.node)}
        bindings = function.bindings.items() if lines else ()
        return {name for name, bound in bindings if any(b.line in lines for b in bound)}

    def _arranged_by(self, call: Call, stacks: set[str]) -> _Effect:
        """What `call` arranges to be put back, as ``addCleanup`` and ``enter_context`` do."""
        module, node, scope = self._module, call.node, call.context.scope
        name = last_name(node)
        if node.args and name in (*CONTEXT_STACKERS, "enter_async_context", "push"):
            is_stacked = name != "push" or as_code(node.callee).rpartition(".")[0] in stacks
            return self._leaving(node.args[0], scope, False) if is_stacked else {}
        if node.args and name in CLEANUP_REGISTRARS:
            action = module.lookup.resolve(deferred_action(call, module.names) or "")
            is_plain = as_code(node.args[0]) == "setattr" and action
            possible = () if is_plain else self._writes.using(node.args[0], scope)
            return _joined(self._calling(action), _maybe(possible))
        callee = module.functions.get(module.callees[call])
        if callee and callee.first_yield is not None and not callee.yields_a_scope:
            return _maybe(self._writes.wrapping(callee))  # It may be paused in a ``try``.
        if module.callees[call] == "builtins.exec":
            return _maybe(ALL_STATE)
        # Whoever is handed the stack may put anything on it.
        return _maybe(ALL_STATE if any(as_code(value) in stacks for value in node.args) else ())

    def _after_function(self, function: Namespace) -> _Effect:
        """What the class, the module's teardown or a fixture puts back after `function`."""
        module, owner = self._module, function.owner_class
        effects = [self._after_fixture(fixture) for fixture in self._fixtures.around(function)]
        is_test = function.is_test_or_setup
        if owner:
            effects.append(self._closing(module.lookup, module.names.of_definition(owner)))
            for decorator in owner.decorators:
                effect = self._leaving(decorator, owner.parent or owner, True)
                effects.append(
                    {s: v for s, v in effect.items() if is_test or v is Verdict.RESTORED}
                )
        homes = [module.outline.name] if is_test or function.yields_a_scope else []
        homes += [module.names.of_definition(owner)] if owner and is_test else []
        for name in (f"{home}.{closer}" for home in homes for closer in CLOSERS):
            if closer := module.functions.get(name):
                effects += [
                    self._closing(module.lookup, name),
                    _maybe(self._writes.calling(closer)),
                ]
        return _joined(*effects)

    def _fixture(self, fixture: Fixture) -> _Effect:
        effects = [self._closing(fixture.lookup, fixture.name), _surely(fixture.resets())]
        if function := self._module.functions.get(fixture.name):
            effects.append(_maybe(self._writes.wrapping(function)))
        return _joined(*effects)

    def _leave(self, manager: n.Expression, scope: Namespace, decorates: bool) -> _Effect:
        possible = (self._writes.decorating if decorates else self._writes.using)(manager, scope)
        if isinstance(manager, n.NameExpr):
            binding = find_binding(manager.name, scope, manager.line)
            if binding and isinstance(binding.value, n.CallExpr):
                manager, scope = binding.value, binding.scope
        name = self._module.name_of(manager, scope).removesuffix("()")
        restored = restored_by_context(name, manager)
        if RNG_STATE in restored and _forks_no_device(manager):
            return _maybe(restored)
        closed = dict.fromkeys(restored, Verdict.RESTORED)
        return _joined(closed or self._closing(self._module.lookup, name), _maybe(possible))

    def _call(self, callee: str) -> _Effect:
        return _surely(self._module.lookup.actions(callee.replace("().", ".")))

    @cached_property
    def cleanups(self) -> set[Namespace]:
        """The functions that are handed to ``addCleanup`` and its like."""
        module = self._module
        actions = (deferred_action(call, module.names) for call in module.callees)
        return {module.functions[action] for action in actions if action in module.functions}


def _close(lookup: Lookup, name: str) -> _Effect:
    actions = lookup.closing_actions(name)
    entered = (
        s
        for action in actions
        if "()" in action
        for s in restored_by_context(action.removesuffix("()"))
    )
    # A summary does not say which switches the API was given.
    possible = ALL_STATE - {RNG_STATE} if f"{API_FLAGS}()" in actions else ()
    return _joined(_surely(actions), dict.fromkeys(entered, Verdict.RESTORED), _maybe(possible))


def _surely(actions: Iterable[str]) -> _Effect:
    actions = set(actions)
    effect = dict.fromkeys(changed_by(actions), Verdict.RESTORED)
    if actions & known.RNG_STATE_SETTERS and not actions & _GPU_RESTORERS:
        effect[RNG_STATE] = Verdict.UNKNOWN  # A GPU, if one is in use, stays reseeded.
    return effect


def _maybe(switches: Iterable[Switch]) -> _Effect:
    return dict.fromkeys(switches, Verdict.UNKNOWN)


def _joined(*effects: _Effect) -> _Effect:
    joined: dict[Switch, Verdict] = {}
    for effect in effects:
        joined |= {s: v for s, v in effect.items() if joined.get(s) is not Verdict.RESTORED}
    return joined


def _verdict(effect: _Effect, switch: Switch) -> Verdict:
    return strongest(verdict for undone, verdict in effect.items() if _puts_back(undone, switch))


@cache
def _puts_back(restored: Switch, changed: Switch) -> bool:
    """A back end's overall precision affects its operations' own, but does not restore them."""
    overall = any(switch.cell and switch.cell[1] == "all" for switch in (restored, changed))
    return restored is changed or (restored.overlaps(changed) and not overall)


def _any_beside(others: Iterable[Site], site: Site) -> bool:
    return any(not other.context.excludes(site.context) for other in others)


def _is_stack(expr: n.Expression) -> bool:
    return last_name(expr).endswith("ExitStack")


def _is_arranged_for(site: Site, cleanup: Site) -> bool:
    """An ExitStack does nothing for the code after its block."""
    stacks = set(filter(_is_stack, cleanup.context.managers))
    return site.line < cleanup.line or stacks <= {*site.context.managers}


def _forks_no_device(made: n.Expression) -> bool:
    is_fork = isinstance(made, n.CallExpr) and last_name(made) == "fork_rng"
    devices = argument(made, 0, "devices") if is_fork and isinstance(made, n.CallExpr) else None
    return isinstance(devices, n.ListExpr | n.TupleExpr) and not devices.items

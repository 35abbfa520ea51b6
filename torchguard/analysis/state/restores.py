"""Decides statically whether each change to torch's global state is restored, or lasts."""

from collections import defaultdict
from functools import cache, cached_property

from torchguard.analysis.state.call_paths import OnEveryCallPath
from torchguard.analysis.state.changes import RNG_STATE, Change
from torchguard.analysis.state.enclosing_scopes import EnclosingScopes
from torchguard.analysis.state.possible_writes import PossibleWrites
from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.state.saved_values import SavedValues
from torchguard.analysis.tree.outline import Call, Namespace, Site
from torchguard.model.idioms import CLOSERS
from torchguard.model.pytorch.switch import Switch
from torchguard.model.verdict import Verdict, strongest

_MAX_PENDING = 32
"""How many of a function's earlier writes of one switch a later one is compared with."""


class Restores:
    def __init__(self, module: ResolvedModule, changes: list[Change]) -> None:
        self._module, self._changes = module, changes
        self._scoped_by_callers = cache(self._judge_callers)
        self._undoing: set[Change] = set()

    @cached_property
    def lasting(self) -> list[Change]:
        """The changes that no scope puts back, and that do not put back an earlier one."""
        found: list[Change] = []
        replaced: set[Change] = set()
        waiting: dict[tuple[Namespace, Switch], list[Change]] = defaultdict(list)
        for change in self._changes:
            verdict = self.verdict(change.site, change.switch)
            if change.undoes_itself or verdict is Verdict.RESTORED:
                continue
            pending = waiting[change.site.function, change.switch]
            undone = [earlier for earlier in pending if _undoes(change, earlier)]
            is_back = self._saves.is_written_back(change) or self._undoes_other_method(change)
            if undone and not is_back and self._leaves_changed(change, undone):
                if not self._is_accepted(verdict):
                    replaced.update(undone)
                pending[:] = [earlier for earlier in pending if earlier not in undone]
            elif undone or is_back:
                self._undoing.add(change)
                # After a restore in one branch, the other paths still need theirs.
                pending[:] = [e for e in pending if e not in undone or _is_deeper(change, e)]
                continue
            pending[:] = [*pending[-_MAX_PENDING:], change]
            if not self._is_accepted(verdict):
                found.append(change)
        return [change for change in found if change not in replaced]

    def later_restores(self, change: Change) -> list[Site]:
        """Where its function goes on to put back one of the `lasting` changes, without a scope."""
        site = change.site
        return [
            other.site
            for other in self._restores_in[site.function, change.switch]
            if other.site.line > site.line and not other.site.context.excludes(site.context)
        ]

    @cached_property
    def _restores_in(self) -> dict[tuple[Namespace, Switch], list[Change]]:
        found = defaultdict(list)
        for change in self._changes:
            if change in self._undoing or change.site.closes_scope:
                found[change.site.function, change.switch].append(change)
        return found

    def _leaves_changed(self, change: Change, earlier: list[Change]) -> bool:
        """Whether it plainly sets another value than torch's default, and so restores nothing."""
        switch, code = change.switch, change.code
        if not change.is_switch or _is_default(change):
            return False
        if code in ("True", "False"):
            return isinstance(switch.default, bool)
        if switch.kind == "choice" and not switch.cell and code.startswith('"'):
            return True
        if switch.kind == "dtype":
            name = self._module.name_of(change.value, change.site)
            is_named = name.startswith("torch.") and "(" not in name
            return is_named and name not in ("torch.float", "torch.float32")
        # Other defaults have several spellings, so the earlier write must show which is meant.
        return code.startswith('"') and code != '"cpu"' and all(map(_is_default, earlier))

    def covers(self, site: Site, switch: Switch) -> bool:
        """Whether a change at `site` is left alone: it is put back or, unless `strict`, may be."""
        return self._is_accepted(self.verdict(site, switch))

    def verdict(self, site: Site, switch: Switch) -> Verdict:
        own, function = self._own_verdict(site, switch), site.function
        if own is Verdict.RESTORED or function in self._scoped_by_callers(switch, True):
            return Verdict.RESTORED
        if own is Verdict.UNKNOWN or function in self._scoped_by_callers(switch, False):
            return Verdict.UNKNOWN
        return Verdict.BARE

    def _is_accepted(self, verdict: Verdict) -> bool:
        accepts_unknown = not self._module.config.strict
        return verdict is Verdict.RESTORED or (verdict is Verdict.UNKNOWN and accepts_unknown)

    def _own_verdict(self, site: Site, switch: Switch) -> Verdict:
        """The verdict from the site's own function, without its callers."""
        function, around = site.function, self._enclosing
        if site.closes_scope or function.name in CLOSERS or function in around.cleanups:
            return Verdict.RESTORED
        verdict = strongest(around.verdicts(site, switch))
        if verdict is not Verdict.BARE:
            return verdict
        # A function that nothing visibly calls may be what a ``finally`` runs.
        may_end = not self._module.calls_of[function] and function in self._writes.run_at_scope_exit
        return Verdict.UNKNOWN if may_end or self._saves.outlives(site, switch) else verdict

    def _judge_callers(self, switch: Switch, surely: bool) -> OnEveryCallPath:
        """The functions whose every caller restores `switch`; unless `surely`, or may do so."""

        def calls_of(function: Namespace) -> list[Call]:
            return self._module.calls_of[function] or ([] if surely else self._handed[function])

        def is_scoped(call: Call) -> bool:
            scope = call.context.scope
            if any(self._saves.is_saved(value, scope, switch) for value in call.node.args):
                return True
            verdict = self._own_verdict(call, switch)
            return verdict is Verdict.RESTORED or (verdict is Verdict.UNKNOWN and not surely)

        return OnEveryCallPath(calls_of, is_scoped)

    @cached_property
    def _handed(self) -> dict[Namespace, list[Call]]:
        """The calls that each function is an argument of, as it is of a pool's ``submit``."""
        module, calls = self._module, defaultdict(list)
        for call in module.callees:
            for value in call.node.args:
                if function := module.functions.get(module.name_of(value, call)):
                    calls[function].append(call)
        return calls

    @cached_property
    def _writes(self) -> PossibleWrites:
        return PossibleWrites(self._module, self._changes)

    @cached_property
    def _saves(self) -> SavedValues:
        return SavedValues(self._module, self._changes)

    @cached_property
    def _enclosing(self) -> EnclosingScopes:
        return EnclosingScopes(self._module, self._changes, self._writes)

    def _undoes_other_method(self, change: Change) -> bool:
        """Whether it returns to torch's default what another method of its class has changed."""
        function = change.site.function
        if function.owner_class is None or function.name == "__init__" or not _is_default(change):
            return False
        methods = self._non_default_writers[function.owner_class, change.switch]
        return any(method is not function for method in methods)

    @cached_property
    def _non_default_writers(self) -> dict[tuple[Namespace | None, Switch], set[Namespace]]:
        """The methods of each class that give a switch another value than its default."""
        methods = defaultdict(set)
        for change in self._changes:
            if not _is_default(change):
                methods[change.site.function.owner_class, change.switch].add(change.site.function)
        return methods


def _is_default(change: Change) -> bool:
    return change.code == change.switch.as_code(change.switch.default)


def _undoes(change: Change, earlier: Change) -> bool:
    """Whether `change` reverts `earlier`, a write of the same switch in the same function."""
    site, first = change.site, earlier.site
    return (
        change.switch is not RNG_STATE
        and (change.code != earlier.code or change.code == "...")
        and site.context.in_main_guard == first.context.in_main_guard
        and not site.context.excludes(first.context)
        # A write under a further condition overrides the first; it does not undo it.
        and (not _is_deeper(change, earlier) or _is_default(change))
    )


def _is_deeper(change: Change, earlier: Change) -> bool:
    return not {*change.site.context.branches} <= {*earlier.site.context.branches}

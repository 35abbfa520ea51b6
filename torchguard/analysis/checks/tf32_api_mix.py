"""Static check: ``allow_tf32`` is mixed with ``fp32_precision`` so that torch raises.

The uses that run one after another are simulated on a model of torch's state.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from mypy import nodes as n

from torchguard.analysis.diagnostics import Hit
from torchguard.analysis.state.conditions import conditions, may_skip_rest, probes_torch
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.names import assigned_value
from torchguard.analysis.tree.outline import Call, Namespace, Site
from torchguard.analysis.tree.syntax import as_code
from torchguard.model.findings import Place
from torchguard.model.pytorch import tf32
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE, B
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.rules import advice

_READERS = {f"{B}.cudnn.flags": tf32.CUDNN, tf32.MATMUL_PRECISION.getter: tf32.MATMUL_PRECISION}
_MAX_STEPS = 200


class _Use(NamedTuple):
    site: Site
    switch: Switch
    values: tuple[Value, ...] = ()
    """What it may write; nothing for a read."""
    restores: bool = False
    """It writes back a saved value, after which the state is not known."""
    callers: tuple[Call, ...] = ()

    @property
    def arms(self) -> set[tuple[n.Statement, int]]:
        """The branches that lead to it."""
        return {arm for site in (*self.callers, self.site) for arm in site.context.branches}


def check(module: Module) -> Iterator[Hit]:
    if not any(change.switch.cell for change in module.changes):
        return
    steps = _steps(module)
    program = _in_order(module, steps, module.outline.top)
    on_import = [u for u in program if not (*u.callers, u.site)[0].context.in_main_guard]
    uncalled = [scope for scope in module.functions.values() if not module.calls_of[scope]]
    runs = [([], program), *((on_import, _in_order(module, steps, scope)) for scope in uncalled)]
    for before, run in runs:
        for index, use in enumerate(run):
            if hit := _clash(module, [*before, *run[:index]], use):
                yield hit


def _uses(module: Module) -> Iterator[_Use]:
    lasting = set(module.restores.lasting)
    for change in module.changes:
        site, switch = change.site, change.switch
        if switch.cell or switch in tf32.LEGACY:
            code = as_code(assigned_value(change.value, site.context.scope, module.outline))
            values = tuple(value for value in switch.choices if switch.as_code(value) == code)
            restores = not values and change not in lasting
            yield _Use(site, switch, values or switch.choices, restores)
    for read in module.outline.reads:
        legacy = BY_ATTRIBUTE.get(module.name_of(read.node, read))
        if legacy in tf32.LEGACY and not probes_torch([read.whole], read.context.scope):
            yield _Use(read, legacy)
    for call, callee in module.callees.items():
        if callee in _READERS:
            yield _Use(call, _READERS[callee])


def _steps(module: Module) -> dict[Namespace, list[_Use | Call]]:
    """Each function's uses, and its first call of each function that leads to one, as they run."""
    uses: dict[Namespace, list[_Use]] = defaultdict(list)
    for use in _uses(module):
        uses[use.site.function].append(use)
    calls: dict[Namespace, list[Call]] = defaultdict(list)
    reached, leading = set(uses), list(uses)
    for function in leading:
        for call in sorted(module.calls_of[function], key=lambda call: call.span):
            made = calls[call.function]
            if not made or module.callees[made[-1]] != module.callees[call]:
                made.append(call)
            if call.function not in reached:
                reached.add(call.function)
                leading.append(call.function)
    return {
        function: sorted([*uses[function], *calls[function]], key=_when) for function in leading
    }


def _when(step: _Use | Call) -> tuple[tuple[int, int], bool]:
    """A statement reads before it writes."""
    return (step.site.span, bool(step.values)) if isinstance(step, _Use) else (step.span, False)


def _in_order(
    module: Module, steps: dict[Namespace, list[_Use | Call]], root: Namespace
) -> list[_Use]:
    """The uses in `root` and in the functions of this module that it calls, as they run."""

    def visit(function: Namespace, callers: tuple[Call, ...]) -> Iterator[_Use | None]:
        entered.add(function)
        for step in steps.get(function, ()):
            if isinstance(step, _Use):
                yield step._replace(callers=callers)
                continue
            yield None
            callee = module.functions[module.callees[step]]
            if callee not in entered and len(callers) < 8:
                yield from visit(callee, (*callers, step))

    entered: set[Namespace] = set()
    return [use for use in islice(visit(root, ()), _MAX_STEPS) if use]


def _clash(module: Module, earlier: list[_Use], use: _Use) -> Hit | None:
    if use.restores or (not use.values and use.site.context.in_try):
        return None
    if all(bool(other.switch.cell) == bool(use.switch.cell) for other in earlier):
        return None
    states, writes = {tf32.Precisions()}, list[_Use]()
    for write in earlier:
        if write.restores:
            states, writes = {tf32.Precisions()}, []
        elif write.values and _may_precede(write, use):
            states = _after(states, write) | (set() if write.arms <= use.arms else states)
            writes.append(write)
    if use.switch.cell:
        others = [write for write in writes if write.switch in tf32.LEGACY]
    else:
        others = [write for write in writes if write.switch.cell]
    for other in reversed(others):
        old, new = (other, use) if use.switch.cell else (use, other)
        if new.switch.overlaps(old.switch) and (raising := _raising(states, writes, use, old)):
            place = Place(module.path, other.site.line, f"{other.switch.spelling} is set here")
            words = advice.tf32_api_mix(raising, new.switch, reading=not use.values)
            return Hit(use.site, words, (place,))
    return None


def _raising(
    states: set[tf32.Precisions], writes: list[_Use], use: _Use, old: _Use
) -> Switch | None:
    """The legacy switch that `use` fails to read, or makes unreadable."""
    family = tf32.LEGACY[old.switch]
    # Values that are not known may well be chosen to agree, unless one side is never written.
    written = any(write.switch in family for write in writes)
    if not use.values:
        refusals = [state.refuses(use.switch) for state in states]
        return use.switch if (all if written else any)(refusals) else None
    for legacy in family:
        reported = written and all(state.refuses(legacy) for state in states)
        if not reported and all(state.refuses(legacy) for state in _after(states, use)):
            return legacy
    return None


def _after(states: set[tf32.Precisions], write: _Use) -> set[tf32.Precisions]:
    return {state.after(write.switch, value) for state in states for value in write.values}


def _may_precede(first: _Use, second: _Use) -> bool:
    """False where a condition may choose between the two."""
    only_first, only_second = first.arms - second.arms, second.arms - first.arms
    if (only_first and only_second) or any(may_skip_rest(*arm) for arm in only_first):
        return False
    if any(isinstance(statement, n.TryStmt) for statement, _ in only_second):
        return False
    return _probes(first) == _probes(second)


def _probes(use: _Use) -> set[n.Expression]:
    return {
        test
        for site in (*use.callers, use.site)
        for test in conditions(site)
        if probes_torch([test], site.context.scope)
    }

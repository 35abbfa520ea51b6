"""Static check: ``cudnn.deterministic`` and ``cudnn.benchmark`` are both turned on."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

from mypy import nodes as n

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.changes import changed_by
from torchguard.analysis.state.conditions import conditions, may_skip_rest
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.names import assigned_value
from torchguard.analysis.tree.outline import Call, Namespace, Site
from torchguard.analysis.tree.syntax import as_code, has_unpacking
from torchguard.model.findings import Place
from torchguard.model.pytorch.names import CONFLICTING
from torchguard.model.pytorch.switch import Switch
from torchguard.model.rules import advice

_SET_FLAGS = "torchguard.set_flags"
_MAX_STEPS = 60
NEEDS = Needs(names=[_SET_FLAGS], outranked_by=("frozen-flag",))


class _Write(NamedTuple):
    path: tuple[Site, ...]
    """The calls that lead to it, and then its own site."""
    switch: Switch
    turns_on: bool
    """Plainly, and for good. Any other write may resolve the conflict."""


def check(module: Module) -> Iterator[Hit]:
    own = list(_own_writes(module))
    if len({write.switch for write in own if write.turns_on}) < len(CONFLICTING):
        return
    steps = _steps(module, [*own, *_imported_writes(module)])
    for root in [function for function in steps if not module.calls_of[function]]:
        run = list(islice(_in_order(module, steps, root, ()), _MAX_STEPS + 1))
        if len(run) <= _MAX_STEPS:
            yield from _conflicts(module, [write for write in run if write])


def _own_writes(module: Module) -> Iterator[_Write]:
    def write(site: Site, switch: Switch, value: n.Expression | None) -> _Write:
        is_on = as_code(assigned_value(value, site.context.scope, module.outline)) in ("True", "1")
        return _Write((site,), switch, is_on and not module.restores.covers(site, switch))

    for change in module.changes:
        if change.switch in CONFLICTING:
            yield write(change.site, change.switch, None if change.undoes_itself else change.value)
    for call, callee in module.callees.items():
        for switch in CONFLICTING if callee == _SET_FLAGS else ():
            given = dict(zip(call.node.arg_names, call.node.args, strict=True))
            if switch.name in given or has_unpacking(call.node):
                yield write(call, switch, given.get(switch.name))


def _imported_writes(module: Module) -> Iterator[_Write]:
    """A summary does not say which values another module's helper writes."""
    direct = {change.site for change in module.changes}
    for call, callee in module.callees.items():
        if callee not in module.functions and call not in direct and callee != _SET_FLAGS:
            actions = module.lookup.actions(callee)
            is_unread = module.is_seeder(callee) and not callee.startswith("torch")
            written = CONFLICTING if is_unread or _SET_FLAGS in actions else changed_by(actions)
            yield from (_Write((call,), s, False) for s in CONFLICTING if s in written)


def _steps(module: Module, writes: list[_Write]) -> dict[Namespace, list[_Write | Call]]:
    """Each function's writes, and its calls that lead to one, as they run."""
    steps: dict[Namespace, list[_Write | Call]] = defaultdict(list)
    for write in writes:
        steps[write.path[0].function].append(write)
    leading = list(steps)
    for function in leading:
        for call in module.calls_of[function]:
            if call.function not in steps:
                leading.append(call.function)
            steps[call.function].append(call)
    for each in steps.values():
        each.sort(key=lambda step: (step.path[0] if isinstance(step, _Write) else step).span)
    return steps


def _in_order(
    module: Module,
    steps: dict[Namespace, list[_Write | Call]],
    function: Namespace,
    callers: tuple[Call, ...],
) -> Iterator[_Write | None]:
    """None for each call, so that the limit of steps counts those too."""
    for step in steps[function]:
        if isinstance(step, _Write):
            yield step._replace(path=(*callers, *step.path))
        elif step not in callers:
            yield None
            callee = module.functions[module.callees[step]]
            yield from _in_order(module, steps, callee, (*callers, step))


def _conflicts(module: Module, run: list[_Write]) -> Iterator[Hit]:
    reported: list[_Write] = []
    for (i, first), (j, later) in combinations(enumerate(run), 2):
        if not (first.turns_on and later.turns_on) or first.switch is later.switch:
            continue
        if not _run_together(first, later) or any(_run_together(r, later) for r in reported):
            continue
        afterwards = [*(w for w in run[i:j] if w.switch is first.switch), *run[j:]]
        if all(w.turns_on or _excludes(w, first) or _excludes(w, later) for w in afterwards):
            reported.append(later)
            place = Place(module.path, first.path[-1].line, f"{first.switch.spelling} is set here")
            yield Hit(later.path[-1], advice.CONFLICTING_FLAGS, (place,))


def _common_depth(one: _Write, other: _Write) -> int:
    """The depth at which the call paths to the two writes diverge."""
    pairs = enumerate(zip(one.path, other.path, strict=False))
    return next((depth for depth, (a, b) in pairs if a is not b), len(one.path) - 1)


def _excludes(one: _Write, other: _Write) -> bool:
    depth = _common_depth(one, other)
    return one.path[depth].context.excludes(other.path[depth].context)


def _run_together(first: _Write, later: _Write) -> bool:
    """Whether one of the two runs whenever the other does."""
    depth = _common_depth(first, later)
    inner = (*first.path[depth + 1 :], *later.path[depth + 1 :])
    if any(_conditions(site) for site in inner):
        return False  # The helper's arguments may decide.
    one, other = first.path[depth], later.path[depth]
    if any(may_skip_rest(*arm) for arm in {*one.context.branches} - {*other.context.branches}):
        return False
    return _conditions(one) <= _conditions(other) or _conditions(other) <= _conditions(one)


def _conditions(site: Site) -> set[object]:
    return {*site.context.branches, *conditions(site)}

"""Static check: importing a module changes a global torch setting, grad mode or the seed."""

from collections.abc import Iterator

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.changes import AUTOCAST, GRAD_MODE, RNG_STATE, THREADS, switch_values
from torchguard.analysis.state.modes import lasting_modes
from torchguard.analysis.state.module import Module
from torchguard.analysis.state.ownership import Role
from torchguard.analysis.tree.syntax import as_code
from torchguard.model.findings import Advice
from torchguard.model.pytorch.names import THREAD_SETTER
from torchguard.model.rules import advice

_INSTEAD = {
    GRAD_MODE: 'Use "with torch.no_grad():" or "with torch.enable_grad():" where it is needed',
    AUTOCAST: 'Use "with torch.autocast(...):" where it is needed',
    THREADS: "Move the call to the program's entry point",
}
NEEDS = Needs(calls=[THREAD_SETTER], outranked_by=("frozen-flag", "partial-seed"))


def check(module: Module) -> Iterator[Hit]:
    return (hit for hit in _candidates(module) if module.ownership.role(hit.site) is Role.IMPORT)


def _candidates(module: Module) -> Iterator[Hit]:
    lasting = module.restores.lasting
    for site, values in switch_values(lasting, module.outline.source).items():
        yield Hit(site, advice.switch_on_import(values))
    for change in lasting_modes(module):
        message = f"Importing this module changes {change.switch.effect} for every importer"
        yield Hit(change.site, Advice(message, _INSTEAD[change.switch]))
    for change in lasting:
        if change.switch is RNG_STATE and not module.is_test_code:
            yield Hit(change.site, advice.seed_on_import(as_code(change.value)))
    if module.is_test_code:
        return
    # A seeding helper acts for its caller.
    direct = {change.site for change in module.changes}
    helpers = {name for name in {*module.callees.values()} if module.seeds_from_argument(name)}
    for call, callee in module.callees.items():
        if callee not in helpers or call in direct or _is_listed(module, callee):
            continue
        if not module.restores.covers(call, RNG_STATE):
            yield Hit(call, advice.seed_on_import(as_code(next(iter(call.node.args), None))))


def _is_listed(module: Module, helper: str) -> bool:
    home, _, name = helper.rpartition(".")
    return module.config.lists_owner(home, name)

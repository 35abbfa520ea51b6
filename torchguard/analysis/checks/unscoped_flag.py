"""Static check: code changes a global torch setting that it does not own, and never restores it."""

from collections.abc import Iterator

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.changes import switch_values
from torchguard.analysis.state.module import Module
from torchguard.analysis.state.ownership import Role
from torchguard.analysis.tree.outline import Namespace, Site
from torchguard.model.findings import Place
from torchguard.model.rules import advice

NEEDS = Needs(outranked_by=("frozen-flag", "import-side-effect"))


_CONSTRUCTORS = ("__init__", "__post_init__")


def check(module: Module) -> Iterator[Hit]:
    changes = {change.site: change for change in module.restores.lasting}
    for site, values in switch_values(module.restores.lasting, module.outline.source).items():
        role, change = module.ownership.role(site), changes[site]
        if role is Role.OTHER:
            restores = module.restores.later_restores(change)
            # The default dtype and device act on the weights that a constructor makes.
            acts_later = change.switch.kind not in ("dtype", "device") and not restores
            if acts_later and _constructs(module, site.function):
                yield Hit(site, advice.flag_in_constructor(values))
            else:
                skipping = tuple(_early_returns(module, site, restores))
                yield Hit(site, advice.unscoped_flag(values), skipping)
        elif role is Role.ENTRY_POINT and not module.ownership.entry_point_owns_switches(site):
            yield Hit(site, advice.unscoped_flag(values, entry_point=True), subject=change.through)


def _constructs(module: Module, function: Namespace) -> bool:
    """Whether it is a constructor, or a method that only constructors call."""
    callers = {call.function for call in module.calls_of[function] if function.owner_class}
    return function.name in _CONSTRUCTORS or (
        bool(callers) and all(c.name in _CONSTRUCTORS for c in callers)
    )


def _early_returns(module: Module, write: Site, restores: list[Site]) -> Iterator[Place]:
    """Each ``return`` that leaves between `write` and its restore."""
    for leaving in module.outline.returns if restores else ():
        if leaving.function is not write.function or leaving.line < write.line:
            continue
        taken = {*leaving.context.branches, *write.context.branches}
        before = (r for r in restores if r.line <= leaving.line)
        if leaving.context.excludes(write.context) or any(
            {*restore.context.branches} <= taken for restore in before
        ):
            continue
        after = [r for r in restores if r.line > leaving.line]
        if after and not any(restore.context.in_finally for restore in after):
            yield Place(module.path, leaving.line, "this return skips the restore below it")

"""Static check: code changes a global torch setting that it does not own, and never restores it."""

from collections.abc import Iterator

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.changes import switch_values
from torchguard.analysis.state.module import Module
from torchguard.analysis.state.ownership import Role
from torchguard.model.rules import advice

NEEDS = Needs(outranked_by=("frozen-flag", "import-side-effect"))


def check(module: Module) -> Iterator[Hit]:
    through = {change.site: change.through for change in module.restores.lasting}
    for site, values in switch_values(module.restores.lasting, module.outline.source).items():
        role = module.ownership.role(site)
        if role is Role.OTHER:
            yield Hit(site, advice.unscoped_flag(values))
        elif role is Role.ENTRY_POINT and not module.ownership.entry_point_owns_switches(site):
            yield Hit(site, advice.unscoped_flag(values, entry_point=True), subject=through[site])

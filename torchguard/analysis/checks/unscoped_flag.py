"""A switch changed by code that does not own it, and not put back."""

from collections.abc import Iterator

from torchguard.model import advice
from torchguard_mypy.changes import switch_values
from torchguard_mypy.diagnostics import Hit
from torchguard_mypy.module import Module
from torchguard_mypy.ownership import Role


def check(module: Module) -> Iterator[Hit]:
    for site, values in switch_values(module.scopes.lasting).items():
        role = module.ownership.role(site)
        if role is Role.OTHER:
            yield Hit(site, advice.unscoped_flag(values))
        elif role is Role.ENTRY_POINT and not module.ownership.entry_point_owns_switches(site):
            yield Hit(site, advice.unscoped_flag(values, entry_point=True))

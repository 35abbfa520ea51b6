"""The registry of checks. A rule is one file here, with a `check(module)` that yields hits."""

from collections.abc import Callable, Iterable

from torchguard_mypy.checks import (
    dataclass_default,
    flags_disables_backend,
    frozen_flag,
    import_side_effect,
    partial_seed,
    unscoped_flag,
)
from torchguard_mypy.diagnostics import Hit
from torchguard_mypy.module import Module

CHECKS: dict[str, Callable[[Module], Iterable[Hit]]] = {
    "frozen-flag": frozen_flag.check,
    "unscoped-flag": unscoped_flag.check,
    "import-side-effect": import_side_effect.check,
    "flags-disables-backend": flags_disables_backend.check,
    "dataclass-default": dataclass_default.check,
    "partial-seed": partial_seed.check,
}

OUTRANKED_BY = {
    "import-side-effect": ("frozen-flag", "partial-seed"),
    "unscoped-flag": ("frozen-flag", "import-side-effect"),
}
"""A site gets one finding for one mistake: each rule gives way to these."""

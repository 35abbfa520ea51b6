"""The registry of checks. A rule is one file here, with a `check(module)` that yields hits."""

from collections.abc import Callable, Iterable

from torchguard.analysis.checks import (
    dataclass_default,
    flags_disables_backend,
    flags_resets_others,
    frozen_flag,
    global_reseed,
    import_side_effect,
    inert_context,
    missing_generator,
    partial_seed,
    shared_default,
    tf32_api_mix,
    unknown_flag,
    unscoped_flag,
)
from torchguard.analysis.diagnostics import Hit
from torchguard.analysis.state.module import Module

CHECKS: dict[str, Callable[[Module], Iterable[Hit]]] = {
    "frozen-flag": frozen_flag.check,
    "unscoped-flag": unscoped_flag.check,
    "import-side-effect": import_side_effect.check,
    "flags-disables-backend": flags_disables_backend.check,
    "dataclass-default": dataclass_default.check,
    "partial-seed": partial_seed.check,
    "flags-resets-others": flags_resets_others.check,
    "global-reseed": global_reseed.check,
    "inert-context": inert_context.check,
    "missing-generator": missing_generator.check,
    "shared-default": shared_default.check,
    "tf32-api-mix": tf32_api_mix.check,
    "unknown-flag": unknown_flag.check,
}

OUTRANKED_BY = {
    "import-side-effect": ("frozen-flag", "partial-seed"),
    "unscoped-flag": ("frozen-flag", "import-side-effect"),
    "global-reseed": ("import-side-effect", "partial-seed"),
    "flags-resets-others": ("flags-disables-backend",),
}
"""A site gets one finding for one mistake: each rule gives way to these."""

"""A ``flags()`` call without ``enabled``, which turns the back end off."""

from collections.abc import Iterator

from torchguard.model import advice
from torchguard.model.catalogue import DISABLED_BY_BARE_FLAGS
from torchguard_mypy.diagnostics import Hit
from torchguard_mypy.module import Module
from torchguard_mypy.syntax import argument, has_unpacking

_BACKENDS = {f"{backend}.flags": backend for backend in DISABLED_BY_BARE_FLAGS}


def check(module: Module) -> Iterator[Hit]:
    for call, callee in module.callees.items():
        node = call.node
        if callee in _BACKENDS and not argument(node, 0, "enabled") and not has_unpacking(node):
            yield Hit(call, advice.flags_disables_backend(_BACKENDS[callee]))

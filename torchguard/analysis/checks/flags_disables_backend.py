"""Static check: a call like ``cudnn.flags()`` omits ``enabled``, and so turns the back end off."""

from collections.abc import Iterator

from torchguard.analysis.diagnostics import Hit
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.syntax import argument, has_unpacking
from torchguard.model.pytorch.catalogue import DISABLED_BY_BARE_FLAGS
from torchguard.model.rules import advice

_BACKENDS = {f"{backend}.flags": backend for backend in DISABLED_BY_BARE_FLAGS}


def check(module: Module) -> Iterator[Hit]:
    for call, callee in module.callees.items():
        node = call.node
        if callee in _BACKENDS and not argument(node, 0, "enabled") and not has_unpacking(node):
            yield Hit(call, advice.flags_disables_backend(_BACKENDS[callee]), subject=callee)

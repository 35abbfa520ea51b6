"""Static check: a call like ``cudnn.flags()`` resets the settings that it was not given."""

from collections.abc import Iterator

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.syntax import argument, as_code, has_unpacking
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, DISABLED_BY_BARE_FLAGS
from torchguard.model.rules import advice

_BACKENDS = {f"{backend}.flags": backend for backend in DISABLED_BY_BARE_FLAGS}

# Older versions of torch refuse the other keywords, so portable code cannot name them.
EVERYDAY = {
    "torch.backends.cudnn": ("enabled", "benchmark", "deterministic", "allow_tf32"),
    "torch.backends.mkldnn": ("enabled", "deterministic"),
}
NEEDS = Needs(outranked_by=("flags-disables-backend",))


def check(module: Module) -> Iterator[Hit]:
    for call, callee in module.callees.items():
        node, backend = call.node, _BACKENDS.get(callee)
        # While the back end is off, its other switches decide nothing.
        if not backend or has_unpacking(node) or as_code(argument(node, 0, "enabled")) == "False":
            continue
        unnamed = [
            name
            for position, name in enumerate(BACKEND_FLAGS[backend])
            if name in EVERYDAY[backend] and not argument(node, position, name)
        ]
        if unnamed:
            yield Hit(call, advice.flags_resets_others(backend, unnamed))

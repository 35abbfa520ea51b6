"""CUDA seeded while the CPU stays unseeded."""

from collections.abc import Iterator

from torchguard.analysis.diagnostics import Hit
from torchguard.analysis.state.changes import STREAMS
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.outline import Namespace
from torchguard.analysis.tree.syntax import as_code
from torchguard.model.idioms import RESTORING_METHODS
from torchguard.model.pytorch.names import CUDA_SEEDERS, STREAM_RESTORERS
from torchguard.model.rules import advice


def check(module: Module) -> Iterator[Hit]:
    for change in module.changes:
        site = change.site
        if change.through not in CUDA_SEEDERS or module.restores.covers(site, STREAMS):
            continue
        if not any(_seeds_cpu(module, scope) for scope in _run_with(module, site.function)):
            every_gpu = change.through.endswith("_all")
            yield Hit(site, advice.partial_seed(as_code(change.value), every_gpu=every_gpu))


def _run_with(module: Module, function: Namespace) -> list[Namespace]:
    """`function`, the code around it, its callers, and what sets its class up."""
    found = [function]
    for scope in found:
        related = [call.function for call in module.calls_of[scope]]
        related += [scope.parent] if scope.parent else []
        if scope.kind == "class":
            related += [
                method
                for method in module.functions.values()
                if method.parent is scope and method.name in ("__init__", *RESTORING_METHODS)
            ]
        found += [other for other in dict.fromkeys(related) if other not in found]
    return found


def _seeds_cpu(module: Module, scope: Namespace) -> bool:
    return any(
        module.is_seeder(act) or act in STREAM_RESTORERS
        for call in module.calls_in[scope]
        for act in module.lookup.acts(module.callees[call])
    )

"""A device seeded while the CPU stays unseeded."""

from collections.abc import Iterator
from functools import cache

from torchguard.analysis.diagnostics import Hit
from torchguard.analysis.project.reachability import Closure
from torchguard.analysis.state.changes import STREAMS, is_device_restored
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.outline import Namespace
from torchguard.analysis.tree.syntax import as_code
from torchguard.model.idioms import RESTORING_METHODS
from torchguard.model.pytorch.names import DEVICE_SEEDERS, STREAM_RESTORERS
from torchguard.model.rules import advice


def check(module: Module) -> Iterator[Hit]:
    @cache
    def seeds_cpu(callee: str) -> bool:
        acts = module.lookup.acts(callee)
        return any(module.is_seeder(act) or act in STREAM_RESTORERS for act in acts)

    def step(scope: Namespace) -> tuple[set[bool], Iterator[Namespace]]:
        seeded = {seeds_cpu(module.callees[call]) for call in module.calls_in[scope]}
        return seeded, _run_with(module, scope)

    seeded: Closure[Namespace, bool] = Closure(step)
    for call, callee in module.callees.items():
        if callee not in DEVICE_SEEDERS or module.restores.covers(call, STREAMS):
            continue
        if True not in seeded[call.function] and not is_device_restored(module, call):
            seed, every_gpu = as_code(next(iter(call.node.args), None)), callee.endswith("_all")
            words = advice.partial_seed(seed, every_gpu=every_gpu, kind=DEVICE_SEEDERS[callee])
            yield Hit(call, words)


def _run_with(module: Module, scope: Namespace) -> Iterator[Namespace]:
    """Its callers, the code around it and, of a class, the methods that set it up."""
    yield from (call.function for call in module.calls_of[scope])
    if scope.parent:
        yield scope.parent
    for name in ("__init__", *RESTORING_METHODS) if scope.kind == "class" else ():
        if method := module.functions.get(f"{module.names.of_definition(scope)}.{name}"):
            yield method

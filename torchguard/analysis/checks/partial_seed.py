"""Static check: only a GPU is seeded, as by ``torch.cuda.manual_seed``, and not the CPU."""

from collections.abc import Iterator
from functools import cache

from torchguard.analysis.diagnostics import Hit
from torchguard.analysis.project.reachability import ReachableMarks
from torchguard.analysis.state.changes import RNG_STATE, is_device_restored
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.outline import Namespace
from torchguard.analysis.tree.syntax import as_code
from torchguard.model.idioms import RESTORING_METHODS
from torchguard.model.pytorch.names import DEVICE_SEEDERS, RNG_STATE_SETTERS
from torchguard.model.rules import advice


def check(module: Module) -> Iterator[Hit]:
    @cache
    def seeds_cpu(callee: str) -> bool:
        actions = module.lookup.actions(callee)
        return any(module.is_seeder(action) or action in RNG_STATE_SETTERS for action in actions)

    def step(scope: Namespace) -> tuple[set[bool], Iterator[Namespace]]:
        seeded = {seeds_cpu(module.callees[call]) for call in module.calls_in[scope]}
        return seeded, _run_with(module, scope)

    seeded: ReachableMarks[Namespace, bool] = ReachableMarks(step)
    for call, callee in module.callees.items():
        if callee not in DEVICE_SEEDERS or module.restores.covers(call, RNG_STATE):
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

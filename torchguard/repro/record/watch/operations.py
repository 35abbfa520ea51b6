"""Records each tensor operation, with digests of what went in and what came out."""

import ctypes
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any
from zlib import crc32

import torch
from torch import Tensor

from torchguard.guard.faults import FaultBarrier
from torchguard.repro.protocol.watch import ARGUMENTS, REST, STATE, EntryKind, Read, Sign, Tag
from torchguard.repro.record.watch.generators import GeneratorHistory, GeneratorWatch
from torchguard.repro.record.watch.log import WatchLog
from torchguard.repro.record.watch.memory import TensorMemory, tensor_digest
from torchguard.repro.record.watch.values import generator_state, plain_digest
from torchguard.torch_state.private import dispatch
from torchguard.torch_state.private.dispatch import OperatorFacts
from torchguard.torch_state.private.loaders import graph_nodes_made
from torchguard.torch_state.private.tensors import Unseen

_SCALARS = (bool, int, float, complex, str, torch.dtype)
_CHOOSING = ("aten.select", "aten.slice", "aten.narrow", "aten.as_strided", "aten.alias")
_CPU = torch.device("cpu")

# Tracing would slow our own code down threefold. From Python 3.12 on, each `sys.settrace` has
# all running code instrumented anew.
_this_thread = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_pause_tracing, _resume_tracing = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((f"PyThreadState_{name}Tracing", ctypes.pythonapi))
    for name in ("Enter", "Leave")
)


class OperationWatch:
    def __init__(
        self, log: WatchLog, memory: TensorMemory, generators: GeneratorWatch, barrier: FaultBarrier
    ) -> None:
        self.allowance = 0
        """How many more to record in full. Beyond that only draws are, and without their values."""
        self._log, self._memory, self._generators, self._barrier = log, memory, generators, barrier
        self._facts: dict[Any, OperatorFacts] = {}
        self._forward_sites: ChainMap[int, int] = ChainMap()
        self._nodes_made = 0

    def start(self) -> None:
        dispatch.run_backward_in_this_thread()
        dispatch.on_every_operation(self._handle)

    def allow(self, count: int) -> None:
        # Where no module is called, a step is seen to begin only after its forward pass.
        self.allowance, self._forward_sites = count, ChainMap({}, self._forward_sites.maps[0])
        self._memory.forget_digests()

    def _handle(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        facts = self._facts.get(operator)
        if facts and not (self.allowance or facts.draws):
            return operator(*args, **kwargs)
        _pause_tracing(thread := _this_thread())
        try:
            before = None
            with self._barrier:
                facts = facts or self._facts.setdefault(operator, dispatch.facts_of(operator))
                if not facts.is_view:
                    before = self._before(facts, args, kwargs)
            result = operator(*args, **kwargs)
            with self._barrier:
                if facts and before:
                    self._after(facts, *before, result, sys._getframe(1).f_back)
                elif facts and facts.name in _CHOOSING:
                    self._memory.viewed(result, self._log.running.line)
                self._nodes_made = graph_nodes_made()
            return result
        finally:
            _resume_tracing(thread)

    def _before(
        self, facts: OperatorFacts, args: Any, kwargs: dict[str, Any]
    ) -> tuple[dict[str, Read], list[Tensor], GeneratorHistory | None]:
        reads: dict[str, Read] = {}
        targets: list[Tensor] = []
        plain: list[object] = []
        given = dict(zip(facts.parameters, args, strict=False)) | kwargs
        for name, argument in given.items() if self.allowance and not facts.lifts else ():
            for place, value in enumerate(argument if type(argument) is list else (argument,)):
                if not isinstance(value, Tensor):
                    plain.append(value if isinstance(value, _SCALARS) else None)
                    continue
                if name in facts.unread:
                    plain.append(value.shape)
                else:
                    reads[f"{name}{place or ''}"] = self._memory.read_afresh(value)
                if name in facts.mutated:
                    if rest := self._memory.rest_of(value):
                        reads[f"{REST}{len(targets)}"] = None, rest, None
                    targets.append(value)
        if plain:
            reads[ARGUMENTS] = f"{Tag.COMMON}{crc32(repr(plain).encode()):x}", None, None
        history = None
        if facts.draws:
            first = next((value.device for value in args if isinstance(value, Tensor)), _CPU)
            device = given.get("device") or first
            history = self._generators.before_operation(given.get("generator"), device)
        return reads, targets, history

    def _after(
        self,
        facts: OperatorFacts,
        reads: dict[str, Read],
        targets: list[Tensor],
        history: GeneratorHistory | None,
        result: Any,
        caller: FrameType | None,
    ) -> None:
        writes: dict[str, str | None] = {}
        if history and (state := generator_state(history.generator)) != history.state:
            reads[STATE], writes[STATE] = (history.state, history.last, None), state
        elif not self.allowance:
            return
        outputs = dict(enumerate(_outputs(facts, targets, result))) if self.allowance else {}
        self.allowance = max(self.allowance - 1, 0)
        writes |= {str(place): tensor_digest(tensor) for place, tensor in outputs.items()}
        if isinstance(result, _SCALARS):
            writes["0"] = plain_digest(result)
        signs: dict[Sign, int] = {}
        if facts.communicates:
            signs["race"] = 0
        if facts.convolves and _is_autotuned(outputs.values()):
            signs["autotuned"] = 0
        if facts.draws and any(isinstance(each, torch.nn.Parameter) for each in targets):
            signs["weights"] = 0
        kind: EntryKind = "empty" if facts.allocates else "lift" if facts.lifts else "operation"
        site = self._site(caller, signs)
        number = self._log.add(kind, facts.name, site, reads, writes, signs)
        for place, tensor in outputs.items():
            label = str(place)
            self._memory.written(tensor, (number, label), writes[label], is_fresh=facts.allocates)
            if facts.communicates:
                self._memory.changes_unseen(tensor)
        if history and STATE in writes:
            self._generators.drawn(history, writes[STATE], number)

    def _site(self, caller: FrameType | None, signs: dict[Sign, int]) -> int:
        """An operation of the backward pass is put down to the line of its forward one."""
        if (node := dispatch.running_backward_node()) is not None:
            signs["backward"] = 0
            if node in self._forward_sites and not self._is_users_backward(caller):
                return self._forward_sites[node]
        site = self._log.site(caller)
        if (made := graph_nodes_made()) != self._nodes_made:
            self._forward_sites[made] = site
        return site

    def _is_users_backward(self, frame: FrameType | None) -> bool:
        """As in a hook or a custom function, whose own line says more."""
        while frame is not None and frame.f_code.co_filename != torch.autograd.graph.__file__:
            if self._log.is_users_own(frame):
                return True
            frame = frame.f_back
        return False


def _is_autotuned(outputs: Iterable[Tensor]) -> bool:
    cudnn = torch.backends.cudnn
    with Unseen():
        is_on_device = any(not (each.is_cpu or each.is_mps or each.is_xpu) for each in outputs)
    return bool(is_on_device and cudnn.enabled and cudnn.benchmark)


def _outputs(facts: OperatorFacts, targets: list[Tensor], result: Any) -> Iterator[Tensor]:
    yield from targets
    results = result if isinstance(result, tuple | list) else (result,)
    for place, value in enumerate(results):
        if place in facts.leftovers:
            continue
        for tensor in value if isinstance(value, list) else (value,):
            is_new = isinstance(tensor, Tensor) and not any(tensor is each for each in targets)
            # A kernel's scratch space holds leftovers.
            if is_new and not (place and type(result) is tuple and tensor.dtype is torch.uint8):
                yield tensor

"""Turns what the hooks see into the steps of a trace."""

import dis
import math
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import count
from types import CodeType, FrameType
from typing import Any, ParamSpec, Protocol

from torch import Tensor, is_grad_enabled
from torch.nn import Module
from torch.optim import Optimizer

from torchguard.guard.attribution.frames import CodeKind, kind_of_code, program_frames
from torchguard.guard.attribution.notebook_cells import path_of
from torchguard.guard.children.hooks import is_importing_main, on_exit_status
from torchguard.guard.crashes import uncaught_error
from torchguard.guard.hooks.patcher import Patcher
from torchguard.guard.hooks.training import TrainingHooks
from torchguard.guard.policy import Policy
from torchguard.guard.recording.recorder import Recorder
from torchguard.guard.training_listener import TrainingListener
from torchguard.process.unpatched import time
from torchguard.repro.protocol.trace import At, Plan, Quantity, Step, TraceEnd, Unit
from torchguard.repro.record import stopping
from torchguard.repro.record.module_calls import hook_module_calls
from torchguard.repro.record.nested_tensors import parameters_of, tensors_in
from torchguard.repro.record.settings import SettingsWatch, generator_digests
from torchguard.repro.record.trace_file import TraceFile
from torchguard.repro.record.watch.close_watch import CloseWatch
from torchguard.torch_state.private.tensors import gradients_of
from torchguard.torch_state.ranks import loader_worker
from torchguard.torch_state.tensor_sums import TensorSum, fingerprints

_TRAINING = re.compile(r"optim|(?<!pre)train|^(fit|learn|adamw?|sgd)$", re.IGNORECASE)
_NOUNS: dict[Quantity, str] = {
    "initial": "parameter",
    "outputs": "output",
    "loss": "loss",
    "gradients": "gradient",
    "parameters": "parameter",
}
_P = ParamSpec("_P")
_MANY_PASSES = 64
_MOST_PREPARATION = 100
"""How many times the limit the calls may go on for, while none has reached a model."""


def _outside_loader_workers(method: Callable[_P, None]) -> Callable[_P, None]:
    """What a worker computes is part of the batch."""
    return lambda *args, **kwargs: method(*args, **kwargs) if loader_worker() is None else None


class StepObserver(Protocol):
    def step_begins(self, number: int) -> None:
        """This step is next. The count starts again if an optimizer is made after some calls."""

    def result(self, quantity: Quantity, tensors: Sequence[tuple[str, Tensor]]) -> None:
        """These are being fingerprinted."""

    def finish(self) -> None:
        """The process has reached its limit, or is exiting."""


def install(policy: Policy, patcher: Patcher, hooks: TrainingHooks) -> None:
    plan = Plan.from_environment()
    assert plan
    tracer = Tracer(policy.recorder, plan, hooks)
    hooks.add(tracer)
    hook_module_calls(patcher.surviving_faults, hooks, tracer.before_call, tracer.after_call)
    patcher.surround("torch.nn.Module.load_state_dict", after=tracer.weights_loaded)
    if plan.detail:
        tracer.observers.append(CloseWatch(policy.recorder, plan.detail))
    policy.recorder.after_fork(tracer.begin_process)
    policy.recorder.at_exit(tracer.close)
    on_exit_status(patcher.surviving_faults, tracer.close)
    tracer.announce()


class Tracer(TrainingListener):
    """The hooks call it behind the fault barrier."""

    def __init__(self, recorder: Recorder, plan: Plan, hooks: TrainingHooks) -> None:
        self.observers: list[StepObserver] = []
        self._recorder, self._plan, self._hooks = recorder, plan, hooks
        self._lease = stopping.LeaseWatch()
        self._unit: Unit = "call"
        self._settings = SettingsWatch(recorder)
        self._optimizers: weakref.WeakValueDictionary[int, Optimizer]
        self._optimizers = weakref.WeakValueDictionary()
        self._serials = count()
        self._is_resumed = self._has_loaded = False
        self.begin_process()

    def begin_process(self) -> None:
        self._file = TraceFile(self._recorder, self._plan)
        self._done = self._calls = self._passes = 0
        """Steps, the calls that were written as steps, and backward passes since the last step."""
        self._has_called_model = False
        self._is_in_use = self._has_ended = self._hooks.has_new_compiled_step = False
        self._sums: dict[str, TensorSum] = {}
        self._indices: dict[int, int] = {}
        """By the ids of the optimizers that have stepped."""
        self._next_index = count()
        self._untrained: TensorSum | None = None
        """The parameters at the first backward pass, in case the first step is compiled."""
        self._called: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self._settings.forget()

    def announce(self) -> None:
        self._tell("step_begins", self._done + 1)

    @_outside_loader_workers
    def optimizer_made(self, optimizer: Optimizer) -> None:
        self._is_in_use |= not is_importing_main()
        self._indices.pop(id(optimizer), None)
        self._optimizers[next(self._serials)] = optimizer
        if self._unit == "call" and self._plan.unit != "call":
            self._unit = "optimizer"
            if self._done:
                self._done = 0
                self._settings.forget()
                self.announce()

    def weights_loaded(self, *call: object, **options: object) -> None:
        self._has_loaded = True

    @_outside_loader_workers
    def before_call(self, module: Module, arguments: object) -> None:
        self._settle_compiled_step()
        self._lease.leave_if_abandoned()
        self._is_in_use |= not is_importing_main()
        if self._unit == "call" and not self._has_called_model:
            self._has_called_model = next(Module.parameters(module), None) is not None
        if self.observers and self._unit == "call" and id(module) not in self._called:
            self._called[id(module)] = module
            self._show("initial", list(Module.parameters(module)))
        if self._unit == "call" or is_grad_enabled():  # An evaluation is no part of the step.
            self._sums.setdefault("batch", TensorSum()).add(tensors_in(arguments))

    @_outside_loader_workers
    def after_call(self, outputs: object) -> None:
        if self._unit == "call":
            tensors = list(tensors_in(outputs))
            self._finish_step(self._take("outputs", tensors).has_values or not tensors)
        elif not (self._done or self._passes or self._plan.unit or is_importing_main()):
            self._write_spare_call(outputs)

    def _write_spare_call(self, returned: object) -> None:
        """Compared only if the optimizer is never used, as in a trainer that only evaluates."""
        if self._has_ended or self._calls >= (self._plan.steps or math.inf):
            return
        outputs = TensorSum("sums").add(tensors_in(returned))
        if outputs.has_values and outputs.can_be_read:
            self._calls += 1
            self._write_step("call", self._calls, {"outputs": outputs}, None, _users_line())

    @_outside_loader_workers
    def before_backward(self, roots: object) -> None:
        self._settle_compiled_step()
        if not self._done and self._optimizers and self._untrained is None:
            self._untrained = TensorSum("sums").add(self._all_parameters())
        self._take("loss", list(tensors_in(roots)))
        if self._unit == "optimizer" and not (self._has_ended or is_importing_main()):
            self._passes += 1
            if self._passes.bit_count() == 1 and (not self._done or self._passes >= _MANY_PASSES):
                self._file.append({"event": "no-step", "passes": self._passes})

    @_outside_loader_workers
    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        self._settle_compiled_step()
        self._lease.leave_if_abandoned()
        parameters = parameters_of(optimizer)
        if id(optimizer) not in self._indices:
            self._indices[id(optimizer)] = next(self._next_index)
            self._take("initial", parameters)
            self._is_resumed = any(optimizer.state.values())
        # Where it can be, they are read first: some optimizers overwrite them.
        if not has_closure:
            self._take("gradients", gradients_of(parameters))

    @_outside_loader_workers
    def after_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        parameters = parameters_of(optimizer)
        if has_closure:
            self._take("gradients", gradients_of(parameters))
        is_real = self._take("parameters", parameters).has_values
        self._finish_step(is_real, self._indices.get(id(optimizer)))

    def close(self, status: int = 0) -> None:
        self._settle_compiled_step(may_stop=False)
        error = uncaught_error()
        # An error's own words may quote the data.
        message = f"exit status {status}" if error is None else type(error).__name__
        crash: TraceEnd = {"event": "end", "reason": "crash", "message": message}
        self._end(crash if status or error is not None else {"event": "end", "reason": "exit"})

    def _settle_compiled_step(self, *, may_stop: bool = True) -> None:
        """By now its gradients may be gone, and any of the optimizers may have made it."""
        if self._hooks.has_new_compiled_step:
            self._hooks.has_new_compiled_step = False
            if self._untrained and not self._done:
                self._sums["initial"] = self._untrained
            is_real = self._take("parameters", self._all_parameters()).has_values
            self._finish_step(is_real, may_stop=may_stop, is_late=True)

    def _all_parameters(self) -> list[Tensor]:
        return [
            p for optimizer in list(self._optimizers.values()) for p in parameters_of(optimizer)
        ]

    def _take(self, quantity: Quantity, tensors: Sequence[Tensor | None]) -> TensorSum:
        self._show(quantity, tensors)
        if quantity not in self._sums:
            self._sums[quantity] = TensorSum("mean" if quantity == "loss" else "sums")
        return self._sums[quantity].add(tensors)

    def _show(self, quantity: Quantity, tensors: Sequence[Tensor | None]) -> None:
        if self.observers:
            named = [(f"{_NOUNS[quantity]} {i}", t) for i, t in enumerate(tensors) if t is not None]
            self._tell("result", quantity, named)

    def _finish_step(
        self,
        is_real: bool,
        optimizer: int | None = None,
        *,
        may_stop: bool = True,
        is_late: bool = False,
    ) -> None:
        """Steps that are captured in a graph, or made on meta tensors, are not real."""
        sums = {name: group for name, group in self._sums.items() if group.has_values}
        self._sums = {}
        is_real = is_real and not is_importing_main()
        if self._has_ended or not is_real or not all(group.can_be_read for group in sums.values()):
            return
        self._done, self._passes = self._done + 1, 0
        self._calls += self._unit == "call"
        try:
            at = None if is_late else _users_line()
            self._write_step(self._unit, self._done, sums, optimizer, at)
        finally:
            if may_stop and self._is_at_limit():
                self._stop()
        self.announce()

    def _is_at_limit(self) -> bool:
        limit = self._plan.steps
        if limit is None or (self._plan.unit == "optimizer" and self._unit == "call"):
            return False
        # A batch's transforms are modules too. To stop among them would compare no model at all.
        # Nor would it compare any training to stop in an evaluation that comes first.
        if self._done < limit or self._unit == "optimizer":
            return self._done >= limit
        is_preparing = not self._has_called_model or _will_train()
        return not is_preparing or self._done >= limit * _MOST_PREPARATION

    def _write_step(
        self,
        unit: Unit,
        number: int,
        sums: dict[str, TensorSum],
        optimizer: int | None,
        at: At | None,
    ) -> None:
        self._is_in_use = True
        step: Step = {
            "event": "step",
            "unit": unit,
            "number": number,
            "time": time.time(),
            "generators": generator_digests(),
        }
        if optimizer is not None:
            step["optimizer"] = optimizer
        if "initial" in sums:
            step["resumed"], step["loaded"] = self._is_resumed, self._has_loaded
        if at:
            step["at"] = at
        step.update(zip(sums, fingerprints(list(sums.values())), strict=True))  # type: ignore[typeddict-item]
        if unit == "call" or number == 1:
            self._file.learn_rank()
        self._file.append(*self._settings.news(number), step)

    def _stop(self) -> None:
        try:
            # First all that the supervisor's kill would cut off.
            stopping.flush_output()
            self._end({"event": "end", "reason": "limit"})
            stopping.flush_output()
        finally:
            stopping.wait_to_be_killed(self._lease, is_on_record=self._file.is_whole)

    def _end(self, end: TraceEnd) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._tell("finish")
            if self._is_in_use:
                self._file.append(end)

    def _tell(self, method: str, *arguments: Any) -> None:
        for observer in self.observers:
            with self._recorder.surviving_faults:
                getattr(observer, method)(*arguments)


def _users_frames() -> Iterator[FrameType]:
    frames = program_frames(sys._getframe())
    return (frame for frame in frames if kind_of_code(frame.f_code.co_filename) is CodeKind.USER)


def _users_line() -> At | None:
    frame = next(_users_frames(), None)
    return frame and {"path": path_of(frame.f_code.co_filename), "line": frame.f_lineno}


def _will_train() -> bool:
    return any(_goes_on_to_train(frame.f_code, frame.f_lasti) for frame in _users_frames())


@cache
def _goes_on_to_train(code: CodeType, offset: int) -> bool:
    """By the names in the rest of a running function. A wrong yes only costs time."""
    later = (each for each in dis.get_instructions(code) if each.offset > offset)
    return any(_TRAINING.search(each.argval) for each in later if each.opcode in dis.hasname)

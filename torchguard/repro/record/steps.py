"""Counts a program's steps, and stops it at the limit. What is kept of them is up to a listener.

A step is one update of the weights: optimizers that step with no forward pass between them make
one. It lasts until the next forward pass. Until an optimizer steps, each pass through the model is
counted too, and a pass lasts until one of its modules is called again.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.nn import Module
from torch.optim import Optimizer

from torchguard.guard.children.hooks import is_importing_main, on_exit_status
from torchguard.guard.hooks.training import TrainingHooks
from torchguard.guard.recording.recorder import Recorder
from torchguard.guard.training_listener import TrainingListener
from torchguard.process.unpatched import time
from torchguard.repro.protocol.trace import Plan, Unit
from torchguard.repro.record import stopping
from torchguard.repro.record.module_calls import (
    NOT_RETURNED,
    After,
    hook_module_calls,
    is_main_thread,
)
from torchguard.repro.record.modules import is_model
from torchguard.repro.record.nested_tensors import parameters_of, tensors_in
from torchguard.torch_state.fingerprints import quick_digest
from torchguard.torch_state.private import calls, hide_from_dynamo
from torchguard.torch_state.private.tensors import Unseen
from torchguard.torch_state.ranks import loader_worker
from torchguard.torch_state.tensor_sums import readable_parts

_LOOK_AHEAD, _LOOK_AHEAD_SECONDS = 100, 30
"""Training may follow an evaluation, so passes go on to so many times the limit, or so long."""
_MOST_SKIPPED = 2048
"""Passes forward and backward before the first step. More than gradients are accumulated for."""
_MOST_CALLS = 4096
"""In one pass. A loop may make a new module each time."""
_PROBES = 8


class StepListener:
    """Called for the main thread's outermost calls, behind the fault barrier, never in a worker.

    What a loader's worker computes is part of the batch.
    """

    is_on_record = True
    """Whether the supervisor will learn that the process has stopped."""

    def process_begins(self) -> None:
        """At the start, and in each forked child."""

    def step_begins(self, number: int) -> None:
        """This step is next. The count starts again where the unit changes."""

    def before_call(self, module: Module, arguments: object) -> None: ...
    def after_call(self, module: Module, outputs: object) -> None: ...
    def before_backward(self, roots: list[Tensor]) -> None: ...
    def after_backward(self, leaves: list[Tensor]) -> None:
        """With the tensors that got gradients, where the pass is the step."""

    def before_update(self, optimizer: Optimizer, has_closure: bool) -> None: ...
    def after_update(self, optimizer: Optimizer, has_closure: bool) -> None: ...
    def after_compiled_update(self, parameters: list[Tensor]) -> None:
        """It is noticed late: the gradients may be gone, and any optimizer may have made it."""

    def step_taken(self, number: int) -> None:
        """An optimizer has updated the weights. More of this step may follow."""

    def step_ends(self, unit: Unit, number: int) -> None:
        """A pass may lie beyond the limit."""

    def call_missed(self) -> None:
        """Another thread has called a model. Such calls come in any order."""

    def failed(self, error: Exception) -> None:
        """The counter, or one of these methods, has raised."""

    def process_ends(self, status: int | None) -> None:
        """None at the limit."""


class StepCounter(TrainingListener):
    def __init__(self, recorder: Recorder, plan: Plan, hooks: TrainingHooks) -> None:
        self._recorder, self._plan, self._hooks = recorder, plan, hooks
        self._listener = StepListener()
        self._lease = stopping.LeaseWatch()
        self._optimizers: weakref.WeakValueDictionary[int, Optimizer]
        self._optimizers = weakref.WeakValueDictionary()
        self._begin_process()

    def start(self, listener: StepListener) -> None:
        self._listener = listener
        for method in (self.call_begins, self._call_ends):
            hide_from_dynamo(method.__code__)
        self._hooks.add(self)
        hook_module_calls(self)
        self._recorder.after_fork(self._begin_process)
        self._recorder.at_exit(self._exit)
        on_exit_status(self._recorder.surviving_faults, self._exit)
        self._begin_process()
        self._announce()

    def _begin_process(self) -> None:
        self.unit: Unit = "transform"
        """What is being counted. It only ever moves on to "call", and to "optimizer"."""
        self.done = 0
        """In that unit. An optimizer's step counts at once, and a pass when it ends."""
        self.passes = 0
        """Backward passes since the weights were last seen to be updated."""
        self.is_training_call = self.is_inside_model = False
        self.made_optimizer = self.has_ended = False
        self._is_inside_transform = self._hooks.has_new_compiled_step = False
        self._has_backward = self._has_values = self._is_taken = self._has_own_updates = False
        self._called: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self._calls = self._skipped = self._announced = 0
        self._updated: set[int] | None = None
        """The ids of the parameters, from a step's first update until its end."""
        self._leaves: list[Tensor] = []
        self._probes: list[tuple[Tensor, int | None]] = []
        self._evaluations: Counter[int] = Counter()
        self._limit_reached_at = 0.0
        self._tell("process_begins")

    @property
    def has_optimizer(self) -> bool:
        return bool(self._optimizers)

    @property
    def is_beyond_limit(self) -> bool:
        """Whether passes now go on only in case training follows."""
        return self.unit != "optimizer" and self.done >= (self._plan.steps or self.done + 1)

    def all_parameters(self) -> list[Tensor]:
        optimizers = list(self._optimizers.values())
        return list({id(p): p for each in optimizers for p in parameters_of(each)}.values())

    def call_begins(self, module: Module, arguments: object) -> After | None:
        # The calls in a backward pass are repeats.
        return None if self._hooks.is_in_backward else self._handle(self._call, module, arguments)

    def optimizer_made(self, optimizer: Optimizer) -> None:
        self._optimizers[id(optimizer)] = optimizer
        self.made_optimizer |= not is_importing_main()
        self._announce()

    def before_backward(self, roots: object) -> None:
        self._handle(self._backward, [found.tensor for found in tensors_in(roots)])

    def after_backward(self) -> None:
        self._handle(self._backward_ends)

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        self._handle(self._update, optimizer, has_closure)

    def after_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        self._handle(self._update_ends, optimizer, has_closure)

    def _handle(self, method: Callable[..., Any], *arguments: object) -> Any:
        if self.has_ended or loader_worker() is not None or is_importing_main():
            return None
        with self._recorder.surviving_faults:
            try:
                self._lease.leave_if_abandoned()
                self._settle_compiled_step()
                return method(*arguments)
            except Exception as error:
                self._listener.failed(error)
                raise
        return None

    def _tell(self, method: str, *arguments: object) -> None:
        """A listener's fault must not keep the program from being stopped."""
        with self._recorder.surviving_faults:
            try:
                getattr(self._listener, method)(*arguments)
            except Exception as error:
                self._listener.failed(error)
                raise

    def _call(self, module: Module, arguments: object) -> After | None:
        has_weights = is_model(module)
        if not is_main_thread():
            if has_weights:
                self._tell("call_missed")
            return None
        # Modules without weights count only as long as the program has shown nothing else.
        if not has_weights and (self.unit != "transform" or self._is_inside_transform):
            return None
        self.is_training_call = is_grad_enabled() and vars(module).get("training", True)
        if has_weights and self.unit == "transform":
            self._change_unit("call")
        if self.unit == "optimizer":
            self._end_step()
            self._evaluations[id(module)] += self._is_at_limit()
            # The evaluation after the last step is a result of it.
            if self.is_training_call or self._evaluations[id(module)] > (self._plan.steps or 0):
                self._stop_at_limit()
        elif self._has_backward or id(module) in self._called or self._calls >= _MOST_CALLS:
            self._end_pass()
        self._called[id(module)] = module
        self._calls += 1
        self._tell("before_call", module, arguments)
        self.is_inside_model = has_weights
        self._is_inside_transform |= not has_weights
        return partial(self._call_ends, module, has_weights)

    def _call_ends(self, module: Module, has_weights: bool, outputs: object) -> None:
        self.is_inside_model = False
        self._is_inside_transform &= has_weights
        if outputs is not NOT_RETURNED and (has_weights or self.unit == "transform"):
            self._handle(self._returned, module, outputs)

    def _returned(self, module: Module, outputs: object) -> None:
        if self.unit != "optimizer" and not self._has_values:
            self._has_values = _are_real([found.tensor for found in tensors_in(outputs)])
        self._tell("after_call", module, outputs)

    def _backward(self, roots: list[Tensor]) -> None:
        # Where no module is called, a backward pass is the only sign of a forward one.
        if self.unit == "optimizer":
            if not self._calls:
                self._end_step()
            if self._updated is None and not self._evaluations.total():
                self._stop_at_limit()
        else:
            if self.unit == "transform":
                self._change_unit("call")
            if self._has_backward and not self._calls:
                self._end_pass()
            self._has_values |= _are_real(roots)
            if not self.is_beyond_limit and self._plan.unit != "optimizer":
                self._leaves = calls.leaves_of(roots)
                self._probes = self._probes or self._probe(self._leaves)
        self._has_backward, self.passes = True, self.passes + 1
        self._tell("before_backward", roots)

    def _backward_ends(self) -> None:
        leaves, self._leaves = self._leaves, []
        self._tell("after_backward", leaves if self.unit != "optimizer" else [])
        self._take_step()

    def _probe(self, leaves: Sequence[Tensor]) -> list[tuple[Tensor, int | None]]:
        """A few weights, to see whether the program updates them by itself."""
        if self._has_own_updates:
            return []
        if self._optimizers:
            trained = set(map(id, self.all_parameters()))
            leaves = [leaf for leaf in leaves if id(leaf) in trained]
        return [(leaf, quick_digest(leaf)) for leaf in leaves[:_PROBES]]

    def _update(self, optimizer: Optimizer, has_closure: bool) -> None:
        if self._updated and not self._updated.isdisjoint(map(id, parameters_of(optimizer))):
            self._end_step()
        if self.unit == "optimizer" and self._updated is None:
            self._stop_at_limit()
        self._tell("before_update", optimizer, has_closure)

    def _update_ends(self, optimizer: Optimizer, has_closure: bool) -> None:
        if self._count_update(parameters_of(optimizer)):
            self._tell("after_update", optimizer, has_closure)
            if not self._hooks.is_in_backward:
                self._take_step()

    def _settle_compiled_step(self) -> None:
        if self._hooks.has_new_compiled_step:
            self._hooks.has_new_compiled_step = False
            if self._count_update(parameters := self.all_parameters()):
                self._tell("after_compiled_update", parameters)
                self._take_step()

    def _count_update(self, parameters: list[Tensor]) -> bool:
        if not _are_real(parameters):
            return False
        if self.unit != "optimizer":
            self.unit, self.done, self._probes = "optimizer", 0, []
        if self._updated is None:
            self._updated, self._is_taken, self.done = set(), False, self.done + 1
        self._updated.update(map(id, parameters))
        self.passes = 0
        return True

    def _take_step(self) -> None:
        if self._updated is not None and not self._is_taken:
            self._is_taken = True
            self._tell("step_taken", self.done)

    def _end_step(self) -> None:
        if self._updated is not None:
            self._take_step()
            self._updated, self._calls = None, 0
            self._tell("step_ends", self.unit, self.done)
            self._announce()

    def _end_pass(self, *, may_stop: bool = True) -> None:
        self._has_own_updates |= any(quick_digest(leaf) != was for leaf, was in self._probes)
        if self._has_own_updates:
            self.passes = 0
        elif self._optimizers:
            self._skipped += self._has_backward
        if self._has_values:
            self._tell("step_ends", self.unit, self.done + 1)
            self.done += 1
        self._forget_pass()
        if may_stop and (
            self._is_at_limit() or (self._plan.steps and self._skipped >= _MOST_SKIPPED)
        ):
            self._stop()
        self._announce()

    def _forget_pass(self) -> None:
        self._called.clear()
        self._probes, self._calls, self._has_backward, self._has_values = [], 0, False, False

    def _change_unit(self, unit: Unit) -> None:
        self.unit, self.done, self._limit_reached_at = unit, 0, 0.0
        self._forget_pass()
        self._announce()

    def _announce(self) -> None:
        expected = self._plan.unit or ("optimizer" if self._optimizers else self.unit)
        is_counted = self.unit in (expected, "optimizer")
        number = self.done + (self._updated is None) if is_counted else 1
        if number != self._announced:
            self._announced = number
            self._tell("step_begins", number)

    def _is_at_limit(self) -> bool:
        limit = self._plan.steps
        if limit is None or self.done < limit or self._plan.unit not in (None, self.unit):
            return False
        if self.unit == "optimizer" or self._plan.unit or self._has_own_updates:
            return True
        self._limit_reached_at = self._limit_reached_at or time.monotonic()
        is_late = time.monotonic() - self._limit_reached_at > _LOOK_AHEAD_SECONDS
        return not self._optimizers and (is_late or self.done >= limit * _LOOK_AHEAD)

    def _stop_at_limit(self) -> None:
        if self._is_at_limit():
            self._stop()

    def _stop(self) -> None:
        self.has_ended = True
        try:
            # First all that the supervisor's kill would cut off.
            stopping.flush_output()
            self._tell("process_ends", None)
            stopping.flush_output()
        finally:
            stopping.wait_to_be_killed(self._lease, is_on_record=self._listener.is_on_record)

    def _exit(self, status: int = 0) -> None:
        self._handle(self._end_process, status)

    def _end_process(self, status: int) -> None:
        if self.unit == "optimizer":
            self._end_step()
        else:
            self._end_pass(may_stop=False)
        self.has_ended = True
        self._tell("process_ends", status)


def _are_real(tensors: Sequence[Tensor]) -> bool:
    """Not what is captured in a graph, or computed on meta tensors."""
    with Unseen():
        return not tensors or any(readable_parts(tensor) is not None for tensor in tensors)

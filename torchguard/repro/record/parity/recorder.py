"""Listens to a program's steps, and writes the sketches that `parity` compares."""

import sys
from collections.abc import Callable
from functools import partial, update_wrapper, wraps
from itertools import count
from traceback import walk_tb
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from torchguard.guard.attribution.frames import is_program_frame
from torchguard.guard.crashes import uncaught_error
from torchguard.guard.hooks.training import TrainingHooks
from torchguard.guard.recording.recorder import Recorder
from torchguard.process import line_files
from torchguard.process.unpatched import os, time
from torchguard.repro.protocol import sketches
from torchguard.repro.protocol.trace import At, Plan, Unit
from torchguard.repro.record.module_calls import is_main_thread
from torchguard.repro.record.modules import LiveModules, is_model
from torchguard.repro.record.nested_tensors import parameters_of, results_in
from torchguard.repro.record.parity import sketching
from torchguard.repro.record.parity.dropout import replace_dropout
from torchguard.repro.record.parity.forward import ForwardPass, program_line
from torchguard.repro.record.parity.lifting import Lifter
from torchguard.repro.record.parity.weights import Entries, WeightSketcher
from torchguard.repro.record.steps import StepCounter, StepListener
from torchguard.repro.record.trace_file import TraceFile, ending, fault
from torchguard.torch_state import ranks
from torchguard.torch_state.private import calls, hide_from_dynamo, is_compiling, precision
from torchguard.torch_state.private.tensors import Unseen

_WHOLE_CALLS, _CALLS = 32, 512
"""So many calls of a step are recorded with their inner modules, and so many at all."""
_CLIPPERS = ("clip_grad_norm_", "clip_grad_value_")


class SketchRecorder(StepListener):
    """Its trace has steps without fingerprints, by which the command is followed and stopped."""

    def __init__(
        self, recorder: Recorder, plan: Plan, steps: StepCounter, modules: LiveModules
    ) -> None:
        self._recorder, self._plan, self._steps, self._modules = recorder, plan, steps, modules
        self._lifter = Lifter(self._obstacle)
        self._pass: ForwardPass | None = None

    def start(self, hooks: TrainingHooks) -> None:
        self._steps.start(self)
        self._hook_inner_calls(hooks)
        for name in _CLIPPERS:
            self._hook_clipping(name)
        replace_dropout()
        if self._plan.precision != "own":
            self._lifter.start()

    def process_begins(self) -> None:
        self._file, self._path = TraceFile(self._recorder, self._plan), ""
        self._weights = WeightSketcher(self._modules, self._plan.precision or "own")
        self._step, self._calls = 1, 0
        self._models: set[str] = set()
        self._changes: Entries = {}
        self._pending: Entries = {}
        """Without an optimizer: the gradients so far, until the weights are seen to change."""
        self._has_obstacle = self._has_gradients = False
        self._updated_at: At | None = None
        self._marks, self._reached = count(), set[int]()

    @property
    def is_on_record(self) -> bool:  # type: ignore[override]
        return self._file.is_whole

    def before_call(self, module: Module, arguments: object) -> None:
        if not is_model(module):
            return
        if (name := self._modules.name_of(module, titled=False)) not in self._models:
            self._models.add(name)
            self._tensors("initial", self._weights.first_sight())
        self._calls += 1
        if self._calls <= _CALLS:
            self._has_gradients = torch.is_grad_enabled()
            self._pass = ForwardPass(name, arguments, is_whole=self._calls <= _WHOLE_CALLS)
            if self._plan.detail == self._step and self._pass.is_whole:
                self._lifter.observer = self._guarded(self._pass.saw_operation)

    def after_call(self, module: Module, outputs: object) -> None:
        ended, self._pass, self._lifter.observer = self._pass, None, None
        if ended:
            ended.end(outputs)
            self._write(
                "call",
                has_gradients=self._has_gradients,
                mark=self._mark_outputs(outputs),
                is_whole=ended.is_whole,
                values=ended.values,
                operations=ended.operations,
            )

    def before_backward(self, roots: list[Tensor]) -> None:
        with Unseen():
            found = [values for root in roots if (values := sketching.values_of(root)) is not None]
            loss = sum(values.double().sum().item() for values in found)
        self._write("loss", value=loss, at=program_line())
        steps = self._steps
        if steps.has_optimizer and steps.unit != "optimizer" and steps.passes.bit_count() == 1:
            self._file.append({"event": "no-step", "passes": steps.passes})

    def after_backward(self, leaves: list[Tensor]) -> None:
        self._write_reached()
        if leaves and not self._steps.has_optimizer:
            self._pending |= self._gradients(leaves)

    def before_update(self, optimizer: Optimizer, has_closure: bool) -> None:
        if has_closure:
            self._follow(parameters_of(optimizer))
        else:  # Read first, since some optimizers overwrite them.
            self._take_gradients(optimizer)

    def after_update(self, optimizer: Optimizer, has_closure: bool) -> None:
        if has_closure:
            self._take_gradients(optimizer)
        self._weights.shake_weights(parameters_of(optimizer), self._step)
        self._updated_at = program_line()

    def step_taken(self, number: int) -> None:
        self._mark("optimizer", number)

    def step_ends(self, unit: Unit, number: int) -> None:
        self._write_reached()
        if unit == "optimizer":
            self._end_step(self._weights.changes())
            return
        if self._pending:
            self._changes |= self._weights.changes()
            # Buffers change with every micro-batch.
            if not all(entry["is_buffer"] for entry in self._changes.values()):
                self._tensors("gradients", self._pending)
                self._end_step(self._changes)
        if number <= (self._plan.steps or number):
            self._mark(unit, number)
        else:
            self._file.note_beyond(number)

    def call_missed(self) -> None:
        self._obstacle("a model is called in another thread")

    def failed(self, error: Exception) -> None:
        self._file.append(fault(error))

    def process_ends(self, status: int | None) -> None:
        if status is not None and (error := uncaught_error()):
            frames = [each for each in walk_tb(error.__traceback__) if is_program_frame(each[0])]
            at = [At(path=frame.f_code.co_filename, line=line) for frame, line in frames[-1:]]
            words = str(error).partition("\n")[0][:200]
            message = f"{type(error).__name__}: {words}".removesuffix(": ")
            self._write("obstacle", message=message, at=at[0] if at else None)
        elif status == 0 and self._pending and self._step == 1:
            self._tensors("gradients", self._pending)
            self._end_step(self._changes)
        if self._file.was_begun or self._models or self._steps.made_optimizer:
            self._file.append(ending(status))

    def _mark_outputs(self, outputs: object) -> int | None:
        """Many programs evaluate without `no_grad`: only a backward pass shows what is training."""
        if not (nodes := calls.nodes_of([found.tensor for found in results_in(outputs)])):
            return None
        mark = next(self._marks)
        for node in nodes:
            node.register_prehook(partial(_note, self._reached, mark))
        return mark

    def _write_reached(self) -> None:
        if marks := sorted(self._reached):
            self._reached.difference_update(marks)
            self._write("reached", marks=marks)

    def _follow(self, parameters: list[Tensor]) -> None:
        self._weights.follow(parameters)
        self._tensors("initial", self._weights.first_sight())

    def _gradients(self, parameters: list[Tensor], scale: float = 1.0) -> Entries:
        self._follow(parameters)
        self._weights.shake_gradients(parameters, self._step)
        return self._weights.gradients(parameters, scale)

    def _take_gradients(self, optimizer: Optimizer) -> None:
        scale = precision.gradient_scale(optimizer)
        self._tensors("gradients", self._gradients(parameters_of(optimizer), scale))

    def _end_step(self, changes: Entries) -> None:
        self._write("tensors", stage="weights", tensors=changes, at=self._updated_at)
        self._step, self._calls, self._pending, self._changes = self._step + 1, 0, {}, {}

    def _mark(self, unit: Unit, number: int) -> None:
        self._file.learn_rank()
        self._file.append({"event": "step", "unit": unit, "number": number, "time": time.time()})

    def _tensors(self, stage: sketches.TensorStage, tensors: Entries) -> None:
        if tensors:
            self._write("tensors", stage=stage, tensors=tensors, at=program_line())

    def _obstacle(self, message: str) -> None:
        if not self._has_obstacle:
            self._has_obstacle = True
            self._guarded(lambda: self._write("obstacle", message=message, at=program_line()))()

    def _write(self, event: str, **fields: object) -> None:
        if not self._path:
            name = line_files.new_name(sketches.SUFFIX)
            self._path = os.path.join(self._recorder.run_folder, name)
            line_files.replace(self._path, b"")
        line = {"event": event, "step": self._step, "rank": ranks.rank() or 0, **fields}
        line_files.append(self._path, line_files.as_lines([line], compact=True))

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any) -> Any:
            with self._recorder.surviving_faults:
                try:
                    return function(*arguments)
                except Exception as error:
                    self.failed(error)
                    raise

        hide_from_dynamo(guarded.__code__)
        return guarded

    def _hook_inner_calls(self, hooks: TrainingHooks) -> None:
        """Compiled modules are seen only from outside."""
        original = Module.__call__

        @self._guarded
        def enter(module: Module, arguments: object) -> object:
            running = self._pass
            if running and running.is_whole and is_main_thread() and not hooks.is_in_backward:
                return running.enter(self._modules.name_of(module, titled=False), arguments)
            return None

        @self._guarded
        def leave(entered: Any, outputs: object) -> None:
            if self._pass:
                self._pass.leave(entered, outputs)

        def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self._steps.is_inside_model:
                return original(module, *args, **kwargs)
            entered, outputs = enter(module, (args, kwargs)), None
            try:
                outputs = original(module, *args, **kwargs)
            finally:
                if entered:
                    leave(entered, outputs)
            return outputs

        hide_from_dynamo(call.__code__, with_callees=False)
        Module.__call__ = update_wrapper(call, original)  # type: ignore[method-assign]

    def _hook_clipping(self, name: str) -> None:
        """Clipping spreads one module's fault over all gradients, and hides a common factor."""
        original = getattr(torch.nn.utils, name)
        note = self._guarded(
            lambda found: self._tensors("unclipped", self._weights.gradients(found))
        )

        @wraps(original)
        def clip(parameters: Any, *args: Any, **kwargs: Any) -> Any:
            parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
            if not is_compiling() and self._plan.precision != "own":
                note(parameters)
            return original(parameters, *args, **kwargs)

        for home in (torch.nn.utils, sys.modules[original.__module__]):
            setattr(home, name, clip)


def _note(reached: set[int], mark: int, gradients: object) -> None:
    reached.add(mark)

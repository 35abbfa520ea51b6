"""Keeps fingerprints of a program's results, step by step, in a trace."""

import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from itertools import count
from types import FrameType
from typing import Any, Protocol

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from torchguard.guard.attribution.frames import CodeKind, kind_of_code, program_frames
from torchguard.guard.attribution.notebook_cells import path_of
from torchguard.guard.hooks.patcher import Patcher
from torchguard.guard.recording.recorder import Recorder
from torchguard.process.unpatched import time
from torchguard.repro.protocol.trace import At, Plan, Quantity, Unit, UnseenResult
from torchguard.repro.record.module_calls import is_main_thread
from torchguard.repro.record.modules import LiveModules
from torchguard.repro.record.nested_tensors import parameters_of, results_in, tensors_in
from torchguard.repro.record.open_step import OpenStep, sized_sum
from torchguard.repro.record.outside_draws import OutsideDraws
from torchguard.repro.record.samples import OutputFollower
from torchguard.repro.record.settings import SettingsWatch, generator_digests
from torchguard.repro.record.steps import StepCounter, StepListener
from torchguard.repro.record.trace_file import TraceFile, ending, fault
from torchguard.repro.record.watch.close_watch import CloseWatch
from torchguard.repro.record.weights import WeightWatch, on_save
from torchguard.torch_state.private import native
from torchguard.torch_state.private.tensors import gradients_of
from torchguard.torch_state.ranks import loader_worker
from torchguard.torch_state.tensor_sums import TensorSum

_MANY_PASSES = 64
_NAMED_STEPS = 20
"""So many have a digest for each name, as has a closely watched one. A trace stays small."""
_OF_THE_UPDATE = ("gradients", "weights", "buffers")
"""What a pass holds that is no part of the first optimizer step, should one follow."""


class StepObserver(Protocol):
    is_asleep: bool

    def step_begins(self, number: int) -> None:
        """This step is next. The count starts again if an optimizer is made after some calls."""

    def result(self, quantity: Quantity, tensors: Sequence[tuple[str, Tensor]]) -> None:
        """These are being fingerprinted. Each has a name of its own, whatever their order."""

    def finish(self) -> None:
        """The process has reached its limit, or is exiting."""


class Tracer(StepListener):
    def __init__(
        self, recorder: Recorder, plan: Plan, steps: StepCounter, modules: LiveModules
    ) -> None:
        self.observers: list[StepObserver] = []
        self._recorder, self._plan, self._steps, self._modules = recorder, plan, steps, modules
        self._settings = SettingsWatch(recorder)
        self._follower = OutputFollower(
            recorder.surviving_faults, self._derived, self._left_torch, self.failed
        )
        self._has_loaded = self._is_resumed = False

    def start(self, patcher: Patcher) -> None:
        patcher.surround("torch.nn.Module.load_state_dict", after=self.weights_loaded)
        on_save(patcher, self.saving)
        if self._plan.detail:
            self.observers.append(CloseWatch(self._recorder, self._plan.detail, self._modules))
        self._steps.start(self)

    def process_begins(self) -> None:
        self._file = TraceFile(self._recorder, self._plan)
        self._weights, self._draws = WeightWatch(self._modules), OutsideDraws()
        self._step = OpenStep()
        self._earlier: dict[str, TensorSum] = {}
        """Of the passes so far, which belong to the first optimizer step if one follows."""
        self._optimizers: weakref.WeakKeyDictionary[Optimizer, tuple[int, int]]
        self._optimizers = weakref.WeakKeyDictionary()
        """The index of each, and the number of its first step."""
        self._next_index = count()
        self._initial: TensorSum | None = None
        self._untrained: TensorSum | None = None
        """The parameters at the first backward pass, in case the first step is compiled."""
        self._models: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self._inputs: set[int] = set()
        self._unseen: set[str] = set()
        self._unit: Unit = "transform"
        self._number = 1
        self._has_failed = self._has_backward = self._awaits_step = self._skims = False
        self._follower.pause()
        self._settings.forget()

    @property
    def is_on_record(self) -> bool:  # type: ignore[override]
        return self._file.is_whole

    def weights_loaded(self, *call: object, **options: object) -> None:
        self._has_loaded = True

    def step_begins(self, number: int) -> None:
        self._number = number
        self._tell("step_begins", number)
        # Earlier runs have given the verdict. These only have to reach the step that is watched.
        is_asleep = any(observer.is_asleep for observer in self.observers)
        self._skims = is_asleep and self._plan.unit == "optimizer"

    def before_call(self, module: Module, arguments: object) -> None:
        self._pause()
        if self._skims:
            return
        name = self._modules.name_of(module)
        if self._models.get(id(module)) is not module and not self._has_failed:
            self._models[id(module)] = module
            if held := self._weights.first_sight(module):
                self._take_weights("held", held, shown_as="initial")
        found = tensors_in(arguments)
        self._inputs = {id(each.tensor) for each in found}
        if self._steps.is_training_call or self._steps.unit != "optimizer":
            key = "batch" if self._steps.is_training_call else "inputs"
            self._take(
                key, [f.tensor for f in found], [name] * len(found), [f.place for f in found]
            )

    def after_call(self, module: Module, outputs: object) -> None:
        if self._skims:
            return
        name, found = self._modules.name_of(module), results_in(outputs)
        # What is only handed through is part of the batch, as its time stamp is.
        found = [each for each in found if id(each.tensor) not in self._inputs] or found
        if not found:
            self._note_unseen("outputs")
        tensors = [each.tensor for each in found]
        self._show("outputs", tensors, [f"the output{f.path} of {name}" for f in found])
        quantity = "outputs" if self._steps.is_training_call else "evaluation"
        self._take(quantity, tensors, [name] * len(found), [each.place for each in found])
        if quantity == "evaluation" or self._steps.unit != "optimizer":
            self._step.facts["returned_at"] = self._step.facts.get("returned_at") or _users_line()
        # In training, whatever is made of the outputs shows in the loss.
        if quantity == "evaluation" or not (self._has_backward or self._steps.has_optimizer):
            if any(each.is_foreign for each in found):
                self._left_torch()
            if not self._follower.follow(tensors):
                self._note_unseen("samples")

    def before_backward(self, roots: list[Tensor]) -> None:
        self._pause()
        steps = self._steps
        if steps.unit != "optimizer" and steps.has_optimizer and self._untrained is None:
            self._untrained = TensorSum("sums").add(steps.all_parameters())
        self._has_backward = True
        self._show("loss", roots, ["the loss"] * len(roots))
        self._take("loss", roots)
        is_due = steps.unit != "optimizer" or steps.passes >= _MANY_PASSES
        if steps.has_optimizer and is_due and steps.passes.bit_count() == 1:
            self._awaits_step = True
            self._file.append({"event": "no-step", "passes": steps.passes})

    def after_backward(self, leaves: list[Tensor]) -> None:
        # With an optimizer they are read at its step, or else show in the weights.
        if leaves and not self._steps.has_optimizer:
            self._weights.follow(leaves)
            self._take_weights("gradients", leaves)

    def before_update(self, optimizer: Optimizer, has_closure: bool) -> None:
        self._pause()
        parameters = parameters_of(optimizer)
        if optimizer not in self._optimizers:
            self._optimizers[optimizer] = next(self._next_index), 0
        if self._optimizers[optimizer][1] in (0, self._number) and not self._has_failed:
            names = self._names(parameters)
            self._show("initial", parameters, names)
            # Held back, since a closure may yet end the step before.
            self._initial = (self._initial or TensorSum("sums")).add(parameters, names)
            self._is_resumed = any(optimizer.state.values())
        # Where it can be, they are read first: some optimizers overwrite them.
        if not has_closure:
            self._take_weights("gradients", parameters)

    def after_update(self, optimizer: Optimizer, has_closure: bool) -> None:
        self._pause()
        parameters, (index, first) = parameters_of(optimizer), self._optimizers[optimizer]
        self._optimizers[optimizer] = index, first or self._steps.done
        if has_closure:
            self._take_weights("gradients", parameters)
        if "optimizer" not in self._step.facts:
            self._step.facts |= {"optimizer": index, "at": _users_line()}
        if self._initial:
            self._sum("initial").absorb(self._initial)
            self._step.facts.setdefault("resumed", self._is_resumed)
            self._step.facts["loaded"], self._initial = self._has_loaded, None
        self._updated(parameters)

    def after_compiled_update(self, parameters: list[Tensor]) -> None:
        self._pause()
        if self._untrained:
            self._sum("initial").absorb(self._untrained)
            self._step.facts |= {"resumed": False, "loaded": self._has_loaded}
        self._updated(parameters)

    def step_taken(self, number: int) -> None:
        self._write("step", number)

    def step_ends(self, unit: Unit, number: int) -> None:
        self._pause()
        if unit == "optimizer":
            self._take_changes()
            if self._step.has_news:
                self._write("rest", number)
        else:
            self._end_pass(number)
        self._step = OpenStep()

    def call_missed(self) -> None:
        self._note_unseen("threads")

    def saving(self, saved: object) -> None:
        if is_main_thread() and loader_worker() is None and not self._steps.has_ended:
            try:
                if weights := self._weights.weights_in(saved):
                    self._show("saved", weights, _by_shape(weights))
                    self._take("saved", weights)
                    self._step.facts["saved_at"] = _users_line()
            except Exception as error:
                self.failed(error)
                raise

    def failed(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            self._file.append(fault(error))

    def process_ends(self, status: int | None) -> None:
        try:
            self._pause()
            if self._steps.done and not self._is_past_limit(self._steps.done):
                self._take_changes()
                self._take_weights("parameters", self._weights.optimized())
                if self._step.has_news:
                    self._write("last", self._steps.done + 1)
        except Exception as error:
            self.failed(error)
        self._tell("finish")
        if self._file.was_begun or self._models or self._steps.made_optimizer:
            self._file.append(ending(status))

    def _pause(self) -> None:
        """The program has moved on from the last outputs."""
        self._follower.pause()
        if self._draws.is_open and (states := self._draws.close()):
            self._step.add_draws(states)
        if self._unit != (unit := self._steps.unit):
            if self._unit == "transform" and self._models:  # They only made the batch.
                self._step, self._earlier = OpenStep(), {}
            self._unit = unit
            self._settings.forget()

    def _left_torch(self) -> None:
        if not self._draws.is_open:
            self._draws.open(_users_frame())
            self._step.facts.setdefault("left_at", _users_line())

    def _derived(self, quantity: Quantity, tensors: list[Tensor]) -> None:
        self._show(quantity, tensors, [f"the {quantity[:-1]}"] * len(tensors))
        self._take(quantity, tensors)

    def _updated(self, parameters: list[Tensor]) -> None:
        for name, group in self._earlier.items():
            self._sum(name).absorb(group)
        self._earlier, self._untrained = {}, None
        self._weights.leave_to_optimizer(parameters)
        self._take_weights("parameters", parameters)

    def _end_pass(self, number: int) -> None:
        if self._awaits_step and not self._steps.passes:
            self._awaits_step = False
            self._file.append({"event": "no-step", "passes": 0})
        for name, group in self._step.sums.items():
            if name not in _OF_THE_UPDATE and self._unit == "call":
                self._earlier.setdefault(name, sized_sum(name)).absorb(group)
        if not self._is_past_limit(number):
            if "loss" in self._step.sums:
                self._take_changes()
            for part, whole in (("evaluation", "outputs"), ("inputs", "batch")):
                if part in self._step.sums:
                    self._sum(whole).absorb(self._step.sums.pop(part))
            self._step.facts["at"] = self._step.facts.pop("returned_at", None) or _users_line()
            self._write("step", number)
        else:
            self._file.note_beyond(number)

    def _is_past_limit(self, number: int) -> bool:
        return self._unit != "optimizer" and number > (self._plan.steps or number)

    def _take_changes(self) -> None:
        if not (self._has_failed or self._skims):
            for quantity, tensors in zip(
                ("weights", "buffers"), self._weights.changed(), strict=True
            ):
                self._take_weights(quantity, tensors)

    def _take_weights(self, quantity: str, weights: list[Tensor], shown_as: str = "") -> None:
        if weights and not (self._skims and quantity != "parameters"):
            names = self._names(weights, always=quantity == "held")
            tensors = gradients_of(weights) if quantity == "gradients" else weights
            self._show(shown_as or quantity, tensors, names)
            self._take(quantity, tensors, names)

    def _names(self, weights: list[Tensor], *, always: bool = False) -> list[str] | None:
        is_needed = always or self._keeps_names or (self.observers and not self._skims)
        return self._modules.names_of(weights) if is_needed else None

    @property
    def _keeps_names(self) -> bool:
        return (
            self._number <= _NAMED_STEPS
            or self._number == self._plan.detail
            or self._steps.has_ended
        )

    def _sum(self, name: str) -> TensorSum:
        return self._step.sum_of(name, is_sized=self._keeps_names or self._unit != "optimizer")

    def _take(
        self,
        name: str,
        tensors: Sequence[Tensor | None],
        names: list[str] | None = None,
        places: list[int] | None = None,
    ) -> None:
        if tensors and not self._has_failed:
            group = self._sum(name).add(tensors, names, places)
            if (
                group.has_unreadable
                and group.has_values
                and name not in ("batch", "inputs", "held")
            ):
                self._note_unseen("tensors")

    def _show(
        self, quantity: Quantity, tensors: Sequence[Tensor | None], names: list[str] | None
    ) -> None:
        if self.observers and names:
            seen, named = Counter[str](), []
            for name, tensor in zip(names, tensors, strict=True):
                seen[name] += 1
                if tensor is not None:
                    named.append((name if seen[name] == 1 else f"{name} #{seen[name]}", tensor))
            self._tell("result", quantity, sorted(named, key=lambda entry: entry[0]))

    def _note_unseen(self, what: UnseenResult) -> None:
        if what not in self._unseen:
            self._unseen.add(what)
            self._file.append({"event": "unseen", "what": what})

    def _write(self, event: str, number: int) -> None:
        step: Any = {"event": event, "unit": self._unit, "number": number, "time": time.time()}
        if event != "rest":
            step["generators"] = generator_digests()
        step |= self._step.take_news(with_names=self._keeps_names)
        if self._unit != "optimizer" or number == 1:
            self._file.learn_rank()
        self._file.append(*(self._settings.news(number) if event == "step" else ()), step)

    def _tell(self, method: str, *arguments: Any) -> None:
        for observer in self.observers:
            with self._recorder.surviving_faults:
                getattr(observer, method)(*arguments)


def _by_shape(tensors: list[Tensor]) -> list[str]:
    with native.DisableTorchFunction():
        return [f"a saved tensor of shape {list(tensor.shape)}" for tensor in tensors]


def _users_frame() -> FrameType | None:
    frames = program_frames(sys._getframe())
    return next((f for f in frames if kind_of_code(f.f_code.co_filename) is CodeKind.USER), None)


def _users_line() -> At | None:
    frame = _users_frame()
    return frame and {"path": path_of(frame.f_code.co_filename), "line": frame.f_lineno}

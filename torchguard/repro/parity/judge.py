"""Decides between rounding and changed arithmetic, and finds the first difference.

Gradients, updates, buffers and what the model returns in evaluation decide. Initial weights, inner
modules and the loss only locate, since a refactoring may move them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchguard.repro.parity import changes
from torchguard.repro.parity.activations import (
    Calls,
    ValuePair,
    by_key,
    first_changed,
    value_pairs,
    with_equal_rows,
)
from torchguard.repro.parity.result import CEILING, Distance, ParityChange, Stage
from torchguard.repro.parity.sketched_run import SketchedRun, WeightStage
from torchguard.repro.parity.weights import WeightPair, groups_of, weight_pairs

_DECIDING: tuple[WeightStage, ...] = ("gradients", "update", "buffers")
_SMALLEST_LOSS_SCALE = 64


@dataclass
class Judgement:
    steps: int = 0
    deciding: list[Distance] = field(default_factory=list)
    locating: list[Distance] = field(default_factory=list)
    first: ParityChange | None = None
    value: ValuePair | None = None
    """Where the first difference shows, if that is in a forward pass."""
    gap: str = ""
    """Why nothing can be said."""
    notes: list[str] = field(default_factory=list)

    @property
    def largest(self) -> float:
        return max((each.distance for each in self.deciding), default=0.0)

    @property
    def too_far(self) -> Distance | None:
        """The first that is more than float64's rounding, whatever its floor."""
        return next((each for each in self.deciding if each.distance > CEILING), None)


class ParityJudge:
    def __init__(self, old: SketchedRun, new: SketchedRun) -> None:
        self._old, self._new = old, new
        self._groups = groups_of(old, new)
        self._trains = old.steps > 0
        self._found = Judgement(steps=min(old.steps, new.steps))

    def judge(self) -> Judgement:
        found = self._found
        if self._trains != (new_trains := self._new.steps > 0):
            found.gap = f"only the {'new' if new_trains else 'old'} program updates weights"
            return found
        for step in range(1, found.steps + 2):
            self._evaluation(step)
            if step <= found.steps:
                self._training(step)
        if not (found.deciding or found.gap):
            found.gap = (
                "the programs have no result in common: their models' outputs have other shapes"
            )
        if self._old.steps != self._new.steps:
            found.notes.append(
                f"The old program took {self._old.steps} steps, and the new one {self._new.steps}."
            )
        return found

    def _training(self, step: int) -> None:
        found = self._found
        values = value_pairs(*self._calls(step, True), step, "forward")
        found.locating += [pair.distance for pair in values if pair.key.side == "out"]
        for stage in _DECIDING:
            pairs = self._weights(step, stage)
            found.deciding += [pair.distance for pair in pairs]
            if not found.first and any(pair.distance.is_changed for pair in pairs):
                found.first = self._in_forward(values) or self._after_forward(step, stage, pairs)

    def _after_forward(
        self, step: int, stage: WeightStage, pairs: list[WeightPair]
    ) -> ParityChange:
        old, new = self._old, self._new
        if stage != "gradients":
            return changes.in_weights(pairs, old, new)
        unclipped = []
        if all((step, "unclipped") in run.weights for run in (old, new)):
            unclipped = self._weights(step, "unclipped")
        is_before_clipping = any(pair.distance.is_changed for pair in unclipped)
        pairs = unclipped if is_before_clipping else pairs
        if (is_before_clipping or not unclipped) and (losses := self._other_losses(step)):
            return changes.in_loss(step, losses, pairs, old, new)
        return changes.in_weights(
            pairs, old, new, is_clipping=bool(unclipped) and pairs != unclipped
        )

    def _evaluation(self, step: int) -> None:
        """All the calls of a program that does not train stand at step 1."""
        found, (old, new) = self._found, self._calls(step, False)
        stage: Stage = "evaluation" if self._trains else "forward"
        beginnings = list(with_equal_rows(old, new))
        may_be_cut = any(run.was_stopped and step > run.steps for run in (self._old, self._new))
        if not may_be_cut and old and new and beginnings[-1:] != [(old, new)]:
            beginnings.append((old, new))
        pairs = value_pairs(*beginnings[-1], step, stage) if beginnings else []
        results = [pair.distance for pair in pairs if pair.is_result]
        if results and any(each.is_changed for each in results) and _other_shapes(*beginnings[-1]):
            results = []
            found.gap = "" if self._trains else "the models are called with inputs of other shapes"
        if not results:
            if self._trains and (old or new) and step <= found.steps:
                found.notes.append(
                    f"The evaluation before step {step} has no counterpart with the same shapes in"
                    " the other program, and was not compared."
                )
            return
        found.deciding += results
        found.locating += [p.distance for p in pairs if p.key.side == "out" and not p.is_result]
        if not self._trains:
            found.steps = len(beginnings[-1][0])
        if not found.first and any(each.is_changed for each in results):
            found.first = next(self._in_earliest(beginnings, step, stage))

    def _in_earliest(
        self, beginnings: list[tuple[Calls, Calls]], step: int, stage: Stage
    ) -> Iterator[ParityChange]:
        """Once a sampled token differs, so does the input of every later call."""
        for old, new in beginnings:
            pairs = value_pairs(old, new, step if self._trains else len(old), stage)
            if changed := [pair for pair in pairs if pair.is_result and pair.distance.is_changed]:
                yield self._in_forward(pairs) or changes.in_module(
                    changed[0], changed[0].key.module
                )

    def _in_forward(self, values: list[ValuePair]) -> ParityChange | None:
        if not (first := first_changed(values)):
            return None
        pair, module = first
        initial = self._weights(0, "initial")
        other = [each for each in initial if each.distance.is_changed]
        if module is not None and other and (pair.distance.step == 1 or not self._trains):
            return changes.in_initial(other, len(initial))
        if module is None:
            return changes.in_data(pair)
        self._found.value = pair
        return changes.in_module(pair, module)

    def _other_losses(self, step: int) -> tuple[float, float] | None:
        a, b = (run.losses.get(step, math.nan) for run in (self._old, self._new))
        if not (a and b and math.isfinite(ratio := abs(b / a))):
            return None
        scale = 2.0 ** round(math.log2(ratio))  # GradScaler's is a large power of two.
        scale = scale if max(scale, 1 / scale) >= _SMALLEST_LOSS_SCALE else 1.0
        return None if math.isclose(a, b / scale, rel_tol=1e-11) else (a, b / scale)

    def _calls(self, step: int, trained: bool) -> tuple[Calls, Calls]:
        return self._old.calls.get((step, trained), []), self._new.calls.get((step, trained), [])

    def _weights(self, step: int, stage: WeightStage) -> list[WeightPair]:
        return weight_pairs(self._old, self._new, self._groups, step, stage)


def _other_shapes(old: Calls, new: Calls) -> bool:
    """As with other padding, or a cache of keys and values: then the rows do not correspond."""
    ours, theirs = (
        {key for key, (first, *_) in by_key(calls).items() if first.is_outermost}
        for calls in (old, new)
    )
    modules = {key.module for key in ours} & {key.module for key in theirs}
    inputs = [
        {k.width for k in keys if k.side == "in" and not k.part and k.module in modules}
        for keys in (ours, theirs)
    ]
    return all(inputs) and inputs[0] != inputs[1]

"""Sketches what goes into and out of each module during one outermost call of a model."""

import sys
from collections import Counter
from typing import Any, Literal

from torch import Tensor

from torchguard.guard.attribution.frames import program_frames
from torchguard.guard.attribution.notebook_cells import path_of
from torchguard.repro.protocol.sketches import OperationEntry, ValueEntry
from torchguard.repro.protocol.trace import At
from torchguard.repro.record.nested_tensors import results_in, tensors_in
from torchguard.repro.record.parity import sketching
from torchguard.torch_state.private import precision
from torchguard.torch_state.private.dispatch import OperatorFacts
from torchguard.torch_state.private.tensors import Unseen

_MOST_OPERATIONS = 50_000


class ForwardPass:
    def __init__(self, name: str, arguments: object, *, is_whole: bool) -> None:
        self.values: list[ValueEntry] = []
        self.operations: list[OperationEntry] = []
        self.is_whole = is_whole
        self._name, self._at = name, program_line()
        self._running = [name]
        self._turns = Counter([name])
        self._writers: dict[int, int] = {}
        """The last operation that wrote each storage."""
        for place, found in enumerate(tensors_in(arguments)):
            self._add(name, 0, "in", found.tensor, self._at, found.path if place else "")

    def end(self, outputs: object) -> None:
        # By width, not by place: one program may return a tuple, and the other a dictionary.
        for found in results_in(outputs):
            self._add(self._name, 0, "out", found.tensor, self._at, "")

    def enter(self, name: str, arguments: object) -> tuple[str, int, At | None] | None:
        """None for a wrapper's call of what it wraps."""
        if name == self._running[-1]:
            return None
        call = name, self._turns[name], program_line()
        self._turns[name] += 1
        self._running.append(name)
        self._add_first(call, "in", arguments)
        return call

    def leave(self, call: tuple[str, int, At | None], outputs: object) -> None:
        self._running.pop()
        self._add_first(call, "out", outputs)

    def saw_operation(self, facts: OperatorFacts, args: Any, kwargs: Any, result: Any) -> None:
        if facts.allocates or len(self.operations) >= _MOST_OPERATIONS:
            return
        with Unseen():
            outputs = [v for f in tensors_in(result) if (v := _values(f.tensor)) is not None]
            if not outputs:
                return
            inputs = (_values(found.tensor) for found in tensors_in((args, kwargs)))
            writers = {self._writers.get(_address(each)) for each in inputs if each is not None}
            values, squares, _ = sketching.cleaned(outputs[0])
            self._writers |= dict.fromkeys(map(_address, outputs), len(self.operations))
            self.operations.append(
                {
                    "name": facts.name,
                    "at": program_line(),
                    "inputs": [writer for writer in writers if writer is not None],
                    "moments": [values.abs().sum().item(), squares],
                    "draws": facts.draws and "attention" not in facts.name,
                }
            )

    def _add_first(
        self, call: tuple[str, int, At | None], side: Literal["in", "out"], held: object
    ) -> None:
        """Masks and caches beside it may well differ between equal programs."""
        for found in tensors_in(held)[:1]:
            self._add(call[0], call[1], side, found.tensor, call[2], None)

    def _add(
        self,
        module: str,
        turn: int,
        side: Literal["in", "out"],
        tensor: Tensor,
        at: At | None,
        part: str | None,
    ) -> None:
        """`part` is None for an inner module."""
        with Unseen():
            if (raw := _values(tensor)) is None or not raw.numel():
                return
            values, squares, is_finite = sketching.cleaned(raw)
            rows = len(values) if values.dim() else 1
            entry: ValueEntry = {
                "module": module,
                "turn": turn,
                "side": side,
                "part": part or "",
                "is_outermost": part is not None,
                "rows": rows,
                "width": values.numel() // rows if values.dim() else 0,
                "sums": sketching.by_place(values.sum(0)),
                "squares": squares,
                "is_finite": is_finite,
                "at": at,
            }
            if self._writers and (writer := self._writers.get(_address(raw))) is not None:
                entry["operation"] = writer
        self.values.append(entry)


def program_line() -> At | None:
    """The innermost line outside torch. A library's own line says more than the user's call."""
    frame = next(program_frames(sys._getframe(1)), None)
    return frame and {"path": path_of(frame.f_code.co_filename), "line": frame.f_lineno}


def _values(tensor: Tensor) -> Tensor | None:
    """Of a tensor that is split over ranks, one part says nothing."""
    return None if precision.is_distributed(tensor) else sketching.values_of(tensor)


def _address(values: Tensor) -> int:
    return values.untyped_storage().data_ptr()

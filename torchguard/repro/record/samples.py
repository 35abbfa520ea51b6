"""Follows a model's outputs through torch's functions, to what is sampled or scored from them.

A sample is a value in which an output and a random draw first meet. A metric is the first single
number made of outputs and other data, such as labels. What the program makes of that number may
hold a timing, and is not followed.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from torchguard.guard.faults import FaultBarrier
from torchguard.repro.protocol.trace import Quantity
from torchguard.repro.record.module_calls import is_main_thread
from torchguard.torch_state import generators
from torchguard.torch_state.private import calls, hide_from_dynamo, is_compiling, native

_OUTPUT, _NOISE, _DATA = 1, 2, 4
_EXITS = frozenset({"numpy", "__array__", "tolist", "item", "__float__"})
_MOST_UNRELATED = 10_000
"""Calls of torch that touch no output, after which the program has evidently moved on."""


class OutputFollower(TorchFunctionMode):
    """It is active only between calls of the model, inside which it would leave the fast paths."""

    def __init__(
        self,
        barrier: FaultBarrier,
        found: Callable[[Quantity, list[Tensor]], None],
        left_torch: Callable[[], None],
        failed: Callable[[Exception], None],
    ) -> None:
        super().__init__()
        self._barrier, self._found, self._left_torch = barrier, found, left_torch
        self._failed = failed
        self._marks: dict[int, tuple[weakref.ref[Tensor], int]] = {}
        self._is_entered = False
        self._patience = 0
        hide_from_dynamo(self.__torch_function__.__code__, with_callees=False)
        for method in (self._before, self._after):
            hide_from_dynamo(method.__code__)

    def follow(self, outputs: Iterable[Tensor]) -> bool:
        """Whether it can be done."""
        self._mark(outputs, _OUTPUT)
        self._is_entered = self._is_entered or calls.enter_function_mode(self)
        self._patience = _MOST_UNRELATED if self._is_entered else 0
        return self._is_entered

    def pause(self) -> None:
        self._patience = 0
        if self._is_entered and is_main_thread():
            self._is_entered = not calls.leave_function_mode(self)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if is_compiling() or not self._patience:
            return function(*args, **kwargs or {})
        before = self._before(function)
        result = function(*args, **kwargs or {})
        self._after(function, args, kwargs or {}, result, before)
        return result

    def _before(self, function: Any) -> object:
        with self._barrier:
            return (
                None if getattr(function, "__name__", "") == "__get__" else generators.positions()
            )
        return None

    def _after(self, function: Any, args: Any, kwargs: Any, result: Any, before: object) -> None:
        if not self._patience:  # A backward pass has come between.
            return
        with self._barrier, native.DisableTorchFunction():
            try:
                has_drawn = kwargs.get("generator") is not None or (
                    before is not None and before != generators.positions()
                )
                inputs = list(_tensors((*args, *kwargs.values())))
                self._note(getattr(function, "__name__", ""), inputs, result, has_drawn)
            except Exception as error:
                self._failed(error)
                raise

    def _note(self, name: str, inputs: list[Tensor], result: Any, has_drawn: bool) -> None:
        outputs = inputs[:1] if name == "__setitem__" else list(_tensors((result,)))
        # These take only the shape of their first argument, or overwrite it.
        if name.endswith("_like") or name.startswith("new_") or (has_drawn and name.endswith("_")):
            inputs = inputs[1:]
        marks = [self._mark_of(tensor) for tensor in inputs]
        mark = _NOISE if has_drawn else 0
        for each in marks:
            mark |= each
        if not mark & _OUTPUT:
            self._patience -= 1
            self._mark(outputs, mark)
        elif name in _EXITS:
            if not inputs[0].requires_grad:
                self._left_torch()
        elif mark & _NOISE:
            self._found("samples", outputs)
            self._mark(outputs, _OUTPUT)
        else:
            if any(not each and t.numel() > 1 for each, t in zip(marks, inputs, strict=True)):
                mark |= _DATA
            is_metric = mark & _DATA and all(not tensor.dim() for tensor in outputs)
            if is_metric and outputs:
                self._found("metrics", outputs)
            self._mark(outputs, 0 if is_metric else mark)

    def _mark_of(self, tensor: Tensor) -> int:
        return self._marks.get(id(tensor), (None, 0))[1]

    def _mark(self, tensors: Iterable[Tensor], mark: int) -> None:
        marks = self._marks
        for tensor in tensors:
            if mark:
                # The dead reference is passed as `pop`'s default.
                marks[id(tensor)] = weakref.ref(tensor, partial(marks.pop, id(tensor))), mark
            else:
                marks.pop(id(tensor), None)


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        for each in value if issubclass(type(value), list | tuple) else (value,):
            if issubclass(type(each), Tensor):
                yield each

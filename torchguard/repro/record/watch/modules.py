"""Which `nn.Module` is running, by the name that its model gives it."""

import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from torchguard.repro.protocol.watch import RunningModule
from torchguard.torch_state.private.modules import CALL_CODE


class ModuleNames:
    def __init__(self) -> None:
        self._names: dict[int, tuple[weakref.ref[Any], str]] = {}

    def running(self, frame: FrameType | None) -> RunningModule | None:
        """The innermost one at or above `frame`."""
        callers = _being_called(frame)
        if (module := next(callers, None)) is None:
            return None
        if (known := self._names.get(id(module))) is None or known[0]() is not module:
            *_, model = module, *callers
            for name, part in ("", module), *torch.nn.Module.named_modules(model):
                self._names[id(part)] = weakref.ref(part), name
        name, is_training = self._names[id(module)][1], vars(module).get("training") is True
        return RunningModule(name, type(module).__name__, is_training, torch.is_grad_enabled())


def _being_called(frame: FrameType | None) -> Iterator[Any]:
    while frame is not None:
        if frame.f_code is CALL_CODE:
            yield frame.f_locals["self"]
        frame = frame.f_back

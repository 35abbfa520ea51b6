"""Lifts a program to float64, where rounding shrinks a billionfold and a bug keeps its size.

Autocast leaves float64 alone, so it needs nothing.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as module_hooks

from torchguard.repro.record.module_calls import is_main_thread
from torchguard.repro.record.nested_tensors import tensors_in
from torchguard.torch_state import private
from torchguard.torch_state.private import dispatch, precision
from torchguard.torch_state.private.dispatch import OperatorFacts
from torchguard.torch_state.private.tensors import Unseen

WIDER: dict[Any, torch.dtype] = {
    **dict.fromkeys((torch.float32, torch.bfloat16, torch.float16), torch.float64),
    **dict.fromkeys((torch.complex32, torch.complex64), torch.complex128),
}
_CASTS = ("float", "half", "bfloat16")
_SEQUENCES = (list, tuple)

Observer = Callable[[OperatorFacts, Any, Any, Any], None]


class Lifter:
    def __init__(self, obstacle: Callable[[str], None]) -> None:
        """`obstacle` is told of what could not be lifted, and did not raise either."""
        self.observer: Observer | None = None
        self._obstacle = obstacle
        self._facts: dict[Any, OperatorFacts] = {}

    def start(self) -> None:
        precision.hold_default_dtype(torch.float64)
        precision.on_every_traced_node(_widen_casts)
        for name in ("tensor", "as_tensor", "asarray"):
            _widen_literals(name)
        for home in (torch, torch.cuda):  # It rounds numbers too, and refuses a lifted tensor.
            vars(home)["FloatTensor"] = vars(home)["DoubleTensor"]
        for dotted in (
            "torch.load",
            "torch.jit.load",
            precision.REBUILD_TENSOR,
            precision.LEGACY_LOAD,
        ):
            _pause_in(dotted)
        module_hooks.register_module_parameter_registration_hook(_widen_registered)
        module_hooks.register_module_buffer_registration_hook(_widen_registered)
        precision.run_scripts_unfused()
        dispatch.on_every_operation(self._handle)
        precision.extend_mode_to_threads()  # Weights and batches are often loaded there.

    def _handle(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if (facts := self._facts.get(operator)) is None:
            facts = self._facts[operator] = dispatch.facts_of(operator)
        # In inference mode a cast arrives as `to`, which may be a view.
        if facts.is_view and facts.name != "aten.to":
            if args and type(args[-1]) is torch.dtype and facts.name == "aten.view":
                args = args[0], self._viewed_as(*args)
            return operator(*args, **kwargs)
        if facts.lifts:  # Later is too late: convolutions check types above the dispatcher.
            result = _widened(operator(*args, **kwargs))
        elif facts.mutated:
            result = self._mutate(operator, facts, args, kwargs)
        else:
            wide = {name: _widened(value) for name, value in kwargs.items()} if kwargs else kwargs
            result = operator(*map(_widened, args), **wide)
            if isinstance(result, Tensor) and _is_narrow(result):
                self._obstacle(f"{facts.name} gives {result.dtype}")
        if self.observer and is_main_thread():
            self.observer(facts, args, kwargs, result)
        return result

    def _viewed_as(self, tensor: Tensor, dtype: torch.dtype) -> torch.dtype:
        if tensor.dtype is not torch.float64:
            return dtype
        # Bytes are only moved. Words are looked into, and would be other words now.
        if dtype not in WIDER and 1 < dtype.itemsize < 8:
            self._obstacle(f"it reads the bits of floats, as {dtype}")
        return WIDER.get(dtype, dtype)

    def _mutate(self, operator: Any, facts: OperatorFacts, args: Any, kwargs: Any) -> Any:
        narrowed: list[tuple[Tensor, Tensor]] = []

        def prepared(name: str, value: Any) -> Any:
            is_scale = name == "self" and facts.name == precision.UPDATE_SCALE
            if is_scale or name in precision.FLOAT32_ARGUMENTS:
                if isinstance(value, _SEQUENCES):
                    return [each.float() for each in value]
                if value is not None:
                    narrowed.append((value, value.float()))
                    return narrowed[-1][1]
            if name not in facts.mutated:
                return _widened(value)
            for each in value if isinstance(value, _SEQUENCES) else (value,):
                if isinstance(each, Tensor) and _is_narrow(each):
                    self._obstacle(f"{facts.name} writes into a tensor that stays {each.dtype}")
            return value

        result = operator(
            *map(prepared, facts.parameters, args),
            **{name: prepared(name, value) for name, value in kwargs.items()},
        )
        for wide, narrow in narrowed:
            wide.copy_(narrow)
            result = wide if result is narrow else result
        return result


def widen_in_place(tensor: Tensor) -> None:
    """For one that was made from raw bytes, which no operation has seen."""
    if tensor.dtype in WIDER and not precision.is_distributed(tensor):
        with Unseen():
            tensor.data = tensor.data.to(WIDER[tensor.dtype])


def _widen_registered(module: object, name: str, tensor: Tensor | None) -> None:
    """As from safetensors. A program may copy or change it long before the model's first call."""
    if tensor is not None:
        widen_in_place(tensor)


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.to(WIDER[value.dtype]) if value.dtype in WIDER else value
    if type(value) in _SEQUENCES and value and type(value[0]) is not int:
        return [_widened(each) for each in value]
    return WIDER.get(value, value) if type(value) is torch.dtype else value


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating_point and tensor.dtype is not torch.float64


def _widen_casts(node: torch.fx.Node) -> None:
    """Compiled kernels pass the dispatcher by."""

    def widened(value: Any) -> Any:
        return WIDER.get(value, value) if type(value) is torch.dtype else value

    if node.op == "call_method" and node.target in _CASTS:
        node.target = "double"
    node.args = tuple(map(widened, node.args))
    node.kwargs = {name: widened(value) for name, value in node.kwargs.items()}


def _widen_literals(name: str) -> None:
    """These round Python's numbers before the dispatcher sees them."""
    original = getattr(torch, name)

    def make(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dtype") in WIDER:
            kwargs["dtype"] = WIDER[kwargs["dtype"]]
        return original(*args, **kwargs)

    make.__module__, make.__name__, make.__qualname__ = "torch", name, name  # For pickle.
    precision.script_as(make, f"aten::{name}")
    private.hide_from_dynamo(make.__code__)
    setattr(torch, name, make)


def _pause_in(dotted: str) -> None:
    """Stored bytes must be read as the type that they are."""
    home, _, name = dotted.rpartition(".")
    original = private.lookup(dotted)

    @wraps(original)
    def paused(*args: Any, **kwargs: Any) -> Any:
        if not precision.has_modes():  # Within another load, whose bytes may be yet to come.
            return original(*args, **kwargs)
        with precision.without_modes():
            loaded = original(*args, **kwargs)
            is_module = isinstance(loaded, torch.nn.Module)
            for found in tensors_in(
                [*loaded.parameters(), *loaded.buffers()] if is_module else loaded
            ):
                widen_in_place(found.tensor)
            return loaded

    setattr(private.lookup(home), name, paused)

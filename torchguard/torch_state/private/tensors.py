"""Reads the raw memory of any kind of tensor, bypassing dispatch modes, autograd and tracers."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from torchguard.torch_state.private import HAS_AUTOCAST_BY_DEVICE, native

_GUARDS = [
    getattr(native, name)
    for name in ("DisableTorchFunction", "_DisableTorchDispatch", "_DisableFuncTorch")
    if hasattr(native, name)
]
_PLAIN = (Tensor, torch.nn.Parameter)
_functorch = native._functorch


class Unseen:
    """Inside, no mode, subclass, transform, autocast, autograd or tracer meets an operation."""

    __slots__ = ("_grad", "_guards", "_tracing")

    def __enter__(self) -> None:
        self._guards = [guard() for guard in _GUARDS]
        on_mps = HAS_AUTOCAST_BY_DEVICE and torch.is_autocast_enabled("mps")
        if on_mps or native._is_any_autocast_enabled():
            self._guards.append(native._DisableAutocast())
        for guard in self._guards:
            guard.__enter__()
        self._grad, self._tracing = torch.is_grad_enabled(), native._get_tracing_state()
        native._set_grad_enabled(False)
        if self._tracing:
            native._set_tracing_state(None)

    def __exit__(self, *error: object) -> None:
        if self._tracing:
            native._set_tracing_state(self._tracing)
        native._set_grad_enabled(self._grad)
        while self._guards:
            self._guards.pop().__exit__(None, None, None)


def is_bare(tensor: Tensor) -> bool:
    """Whether its memory holds real values in order. It runs no operation, so needs no `Unseen`."""
    return (
        type(tensor) in _PLAIN
        and bool(_BARE_KEYS)
        and not native._is_torch_function_mode_enabled()
        and native._dispatch_keys(tensor).raw_repr() in _BARE_KEYS
        and tensor.is_contiguous()
        and not tensor.is_complex()
        and tensor.untyped_storage().nbytes() >= tensor.nbytes
    )


def _bare_keys() -> set[int]:
    with Unseen():
        with torch.inference_mode():
            inferred = torch.empty(0, device="cpu")
        keys = [native._dispatch_keys(t) for t in (inferred, torch.empty(0, device="cpu"))]
    return {found.raw_repr() for found in keys if hasattr(found, "raw_repr")}


_BARE_KEYS = _bare_keys()


def dense_parts(tensor: Any) -> list[Tensor] | None:
    """Real, strided tensors that hold its contents here: of a sharded one, this rank's shard.

    None if there are none to read. Call it inside `Unseen`.
    """
    if type(tensor) not in _PLAIN and hasattr(tensor, "__tensor_flatten__"):
        if getattr(tensor, "completed", True) is False:
            return None  # A collective is still writing it.
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return _joined([part for part in inner if isinstance(part, Tensor)])
    if _functorch.is_functorch_wrapped_tensor(tensor):
        is_stale = torch._is_functional_tensor(tensor)
        return None if is_stale else dense_parts(_functorch.get_unwrapped(tensor))
    if tensor.is_nested:
        return _joined(tensor.unbind())
    if tensor.layout is not torch.strided:
        return _joined(_sparse_parts(tensor))
    if tensor.is_quantized:
        return [tensor.dequantize()]
    storage = tensor.untyped_storage()
    # Fake tensors have meta storage. Sharding frees a parameter's memory, and leaves its shape.
    if storage.device.type == "meta" or (tensor.numel() and not storage.data_ptr()):
        return None
    if type(tensor) not in _PLAIN:
        tensor = Tensor.as_subclass(tensor, Tensor)
    if tensor.is_conj() or tensor.is_neg():
        tensor = torch.empty_like(tensor).copy_(tensor)
    return [torch.view_as_real(tensor) if tensor.is_complex() else tensor]


def _sparse_parts(tensor: Tensor) -> list[Tensor]:
    if tensor.is_mkldnn:
        return [tensor.to_dense()]
    if tensor.is_sparse:
        # As they are stored: to coalesce them would wait for the device.
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]


def _joined(tensors: Any) -> list[Tensor] | None:
    found = []
    for tensor in tensors:
        if (parts := dense_parts(tensor)) is None:
            return None
        found += parts
    return found


_view_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_READ_ONLY = 0x100


def memory_of(tensor: Tensor) -> memoryview:
    """Of a contiguous CPU tensor, which must outlive it. `numpy()` would forbid resizing it."""
    size = tensor.nbytes
    return _view_memory(tensor.data_ptr(), size, _READ_ONLY) if size else memoryview(b"")


def gradients_of(parameters: list[Tensor]) -> list[Tensor | None]:
    with native.DisableTorchFunction():
        return [p.grad if p.is_leaf or p.retains_grad else None for p in parameters]

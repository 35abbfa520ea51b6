"""Private torch APIs for running a program in float64, and for reading one rank's shard."""

import math
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import torch
import wrapt
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from torchguard.torch_state.private import INDUCTOR_CONFIG, native

REBUILD_TENSOR = "torch._utils._rebuild_tensor"
"""Points an empty tensor at raw bytes, for `torch.load` and pickle."""
LEGACY_LOAD = "torch.serialization._legacy_load"
"""It fills the storages only after it has made their tensors."""
FLOAT32_ARGUMENTS = frozenset({"grad_scale", "found_inf", "state_steps", "inv_scale"})
"""Fused optimizers and GradScaler's kernels insist on float32 for these, which lose nothing."""
UPDATE_SCALE = "aten._amp_update_scale_"
RNN_FUNCTIONS: Any = import_module("torch._VF")
"""Where `nn.LSTM` and its like look up their kernels."""


def without_modes() -> AbstractContextManager[Any]:
    return _disable_current_modes()


def has_modes() -> bool:
    return bool(native._len_torch_dispatch_stack())


def extend_mode_to_threads() -> None:
    """This thread's innermost mode, to all that start later."""
    mode = native._get_dispatch_stack_at(native._len_torch_dispatch_stack() - 1)

    def run(wrapped: Any, thread: object, args: Any, kwargs: Any) -> None:
        native._push_on_torch_dispatch_stack(mode)
        try:
            wrapped(*args, **kwargs)
        finally:
            native._pop_torch_dispatch_stack(None)

    wrapt.wrap_function_wrapper(threading.Thread, "_bootstrap_inner", run)


def run_scripts_unfused() -> None:
    """TorchScript's fused kernels pass the dispatcher by."""
    native._set_graph_executor_optimize(False)


def hold_default_dtype(dtype: torch.dtype) -> None:
    """Whatever the program asks for later."""
    set_dtype, set_type = native._set_default_dtype, native._set_default_tensor_type

    def set_device_alone(asked: object) -> None:
        set_type(asked)
        set_dtype(dtype)

    set_dtype(dtype)
    native._set_default_dtype = lambda asked: set_dtype(dtype)
    native._set_default_tensor_type = set_device_alone


def script_as(function: Callable[..., Any], operator: str) -> None:
    """Have TorchScript take a wrapper for the built-in that it wraps."""
    import_module("torch.jit._builtins")._register_builtin(function, operator)


def on_every_traced_node(change: Callable[[torch.fx.Node], None]) -> None:
    """In each of dynamo's graphs and subgraphs, before it works out what the node gives."""

    def create(wrapped: Any, tracer: object, args: Any, kwargs: Any) -> Any:
        change(node := wrapped(*args, **kwargs))
        return node

    wrapt.register_post_import_hook(
        lambda module: wrapt.wrap_function_wrapper(module, "SubgraphTracer.create_node", create),
        "torch._dynamo.output_graph",
    )


def draw_eagerly_when_compiled() -> None:
    wrapt.register_post_import_hook(
        lambda config: setattr(config, "fallback_random", True), INDUCTOR_CONFIG
    )


def gradient_scale(optimizer: object) -> float:
    """A fused optimizer gets its gradients from GradScaler still scaled."""
    scale = getattr(optimizer, "grad_scale", None)
    return 1.0 if scale is None else float(scale)


def local_part(tensor: Any) -> Tensor:
    return tensor._local_tensor if is_distributed(tensor) else tensor  # type: ignore[no-any-return]


def is_distributed(tensor: object) -> bool:
    home = sys.modules.get("torch.distributed.tensor")
    return isinstance(tensor, getattr(home, "DTensor", ()))


def placement_of(tensor: Any) -> tuple[tuple[slice, ...], int]:
    """Where a DTensor's local part lies in the whole, and how many ranks hold that same part."""
    utilities = import_module("torch.distributed.tensor._utils")
    mesh, placements = tensor.device_mesh, tensor.placements
    shape, offset = utilities.compute_local_shape_and_global_offset(tensor.shape, mesh, placements)
    copies = math.prod(mesh.size(axis) for axis, p in enumerate(placements) if p.is_replicate())
    copies *= torch.distributed.get_world_size() // mesh.size()
    return tuple(slice(at, at + size) for at, size in zip(offset, shape, strict=False)), copies

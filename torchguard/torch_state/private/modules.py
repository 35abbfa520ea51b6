"""Private APIs of `torch.nn.Module`, for seeing when parameters are created or updated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from torchguard.torch_state.private import native

COPY_MODULE = "torch.nn.Module.__setstate__"
"""Gives a copied or unpickled module its parameters, without registering them."""
REGISTERING = frozenset({"register_parameter", "__setattr__"})
"""The functions between an assignment of a parameter and the registration hook."""
CALL_CODE = torch.nn.Module._call_impl.__code__
"""Runs once for each call of a module, which is its `self`."""

_SAMPLED = 8


def on_parameter_registration(hook: Callable[[Any, str, Any], None]) -> None:
    # The public function would use up a handle's id, and those are in pickles of hooked modules.
    hooks: dict[Any, Any] = torch.nn.modules.module._global_parameter_registration_hooks
    hooks["torchguard"] = hook


def own_parameters(module: object) -> list[Any]:
    parameters = list(vars(module).get("_parameters", {}).values())
    return [parameter for parameter in parameters if parameter is not None]


def holds(module: Any, parameter: object) -> bool:
    return id(parameter) in map(id, module._parameters.values())


def count_updates(module: object) -> int:
    """A number that grows when the module's own parameters are changed in place."""
    with native.DisableTorchFunction():
        return sum(p._version for p in own_parameters(module) if not p.is_inference())


def own_parameter(module: object, name: str) -> Any:
    return vars(module).get("_parameters", {}).get(name)


def own_tensor(module: object, name: str) -> Any:
    """A parameter or a buffer, or None."""
    found = own_parameter(module, name)
    return vars(module).get("_buffers", {}).get(name) if found is None else found


def is_further_parameter(module: Any, name: str) -> bool:
    return bool(module._parameters) and name not in module._parameters


def parameter_names(module: object) -> list[str]:
    held = vars(module).get("_parameters", {})
    return [name for name, parameter in held.items() if parameter is not None]


class Sample(NamedTuple):
    shape: tuple[int, ...]
    values: tuple[float, ...]


def shape_of(parameter: Any) -> tuple[int, ...]:
    return tuple(parameter.shape) if _is_plain(parameter) else ()


def sample(parameter: Any) -> Sample | None:
    """A few values from all over it, read unseen by any mode. None if they cannot be had."""
    with native.DisableTorchFunction(), native._DisableTorchDispatch(), native._DisableFuncTorch():
        if not _is_plain(parameter) or not parameter.is_floating_point() or native._is_tracing():
            return None
        if parameter.is_cuda and torch.cuda.is_current_stream_capturing():
            return None
        flat = parameter.detach().reshape(-1)
        # An odd stride does not stay in one column.
        values = flat[:: flat.numel() // _SAMPLED | 1].tolist()
        return Sample(tuple(parameter.shape), tuple(values))


def _is_plain(parameter: Any) -> bool:
    return (
        type(parameter) is torch.nn.Parameter
        and (parameter.is_cpu or parameter.is_cuda or parameter.is_mps)
        and parameter.layout is torch.strided
        and not parameter.is_nested
        # Sharding frees the memory of a parameter, and leaves its shape.
        and parameter.untyped_storage().nbytes() > 0
    )

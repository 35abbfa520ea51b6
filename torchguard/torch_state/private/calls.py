"""Private APIs for seeing a program's modules, their calls, and what it does with the results."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from torchguard.torch_state.private import native

CALL = "_wrapped_call_impl"
"""The name under which `Module.__call__` is defined, and so pickled."""
SAVE = "torch.serialization._save", "torch.serialization._legacy_save"
"""Beneath `torch.save`. Their first argument is what is saved."""
_WRAPPED = frozenset({"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"})
_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def beneath_call(module: Any) -> Any:
    """What torch's own `Module.__call__` passes a call on to."""
    compiled = module._compiled_call_impl
    return module._call_impl if compiled is None else compiled


def on_registration(hook: Callable[[Module, str, Any], None]) -> None:
    """Of a parameter or a submodule. The public functions would use up a handle's id."""
    home: Any = torch.nn.modules.module
    for table in (
        home._global_parameter_registration_hooks,
        home._global_module_registration_hooks,
    ):
        table["torchguard.trace"] = hook


def children_of(module: Module) -> list[tuple[str, Module]]:
    """The name is empty where `module` only wraps its child."""
    is_parallel = isinstance(module, _PARALLEL)
    return [
        ("" if is_parallel or name in _WRAPPED else name, child)
        for name, child in vars(module).get("_modules", {}).items()
        if child is not None
    ]


def state_of(module: Module) -> Iterator[tuple[str, Tensor, bool]]:
    """Its own part of a state dict, read without hooks. The flag is set for a buffer."""
    own = vars(module)
    for name, parameter in own.get("_parameters", {}).items():
        if parameter is not None:
            yield name, parameter, False
    for name, buffer in own.get("_buffers", {}).items():
        if buffer is not None and name not in own.get("_non_persistent_buffers_set", ()):
            yield name, buffer, True


def holds_weights(module: Module) -> bool:
    """Quantised and frozen scripted modules keep theirs where they cannot be listed."""
    return (
        any(each is not None for each in vars(module).get("_parameters", {}).values())
        or isinstance(module, torch.jit.ScriptModule)
        or type(module).__module__.startswith("torch.ao.nn.")
    )


def leaves_of(roots: list[Tensor]) -> list[Tensor]:
    """The tensors whose gradients a backward pass from `roots` accumulates."""
    with native.DisableTorchFunction():
        nodes: list[Any] = [root.grad_fn for root in roots]
    leaves, seen = [], {None}
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            if type(node).__name__ == "AccumulateGrad":
                leaves.append(node.variable)
            nodes += [following for following, _ in node.next_functions]
    return leaves


def nodes_of(tensors: list[Tensor]) -> list[Any]:
    """Of a view its base's, since a write in place would take the view's own out of the graph."""
    with native.DisableTorchFunction():
        wholes = (tensor if tensor._base is None else tensor._base for tensor in tensors)
        return [whole.grad_fn for whole in wholes if whole.grad_fn is not None]


def enter_function_mode(mode: object) -> bool:
    """Not inside a mode of the program's, whose exit would remove this one in its place."""
    devices = getattr(sys.modules.get("torch.utils._device"), "DeviceContext", None)
    stack = map(native._get_function_stack_at, range(native._len_torch_function_stack()))
    if any(type(each) is not devices for each in stack):
        return False
    native._push_on_torch_function_stack(mode)
    return True


def leave_function_mode(mode: object) -> bool:
    """From any depth. It cannot be left while it is passing a call on."""
    stack = [native._pop_torch_function_stack() for _ in range(native._len_torch_function_stack())]
    for each in reversed(stack):
        if each is not mode:
            native._push_on_torch_function_stack(each)
    return any(each is mode for each in stack)

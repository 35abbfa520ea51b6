"""Wraps the private torch APIs that the run-time code uses, so that they stand in one place.

Each may be missing from some release: callers go on without it.
"""

import ctypes
import inspect
import sys
from collections.abc import Callable
from contextvars import Context
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
import wrapt

from torchguard.model.pytorch.switch import Switch

native: Any = torch._C

is_compiling: Callable[[], bool] = (
    getattr(torch.compiler, "is_compiling", None) or vars(torch._utils)["is_compiling"]
)
HAS_AUTOCAST_BY_DEVICE = hasattr(torch, "get_autocast_dtype")

INDUCTOR_CONFIG = "torch._inductor.config"
DYNAMO_CONFIG = "torch._dynamo.config"
NATIVE_TENSOR_TYPE = "torch._C._set_default_tensor_type"
SEED_EVERYTHING = "torch.random._manual_seed_impl"
RUN_BACKWARD = "torch.autograd._engine_run_backward"
QUEUE_CUDA_CALL = "torch.cuda.random._lazy_call"

RELAYS = frozenset(
    {
        "torch.backends.ContextProp.__set__",
        "torch.backends.ContextProp.__get__",
        "torch.backends._FP32Precision.__setattr__",
        "torch.backends.cuda.cuBLASModule.__getattr__",
        "torch.get_float32_matmul_precision",
        "torch.cuda.random.set_rng_state",
        "torch.cuda.random.set_rng_state_all",
        "torch.backends._set_fp32_precision_setter.<locals>.inner",
        "torch.backends.cuda.cuBLASModule.__setattr__",
        "torch.backends.cudnn.rnn.ContextProp.__set__",
        "torch.backends.quantized._QEngineProp.__set__",
        "torch.utils.deterministic._Deterministic.fill_uninitialized_memory",
        "torch.autograd.anomaly_mode.set_detect_anomaly.__init__",
        SEED_EVERYTHING,
        # Importing dynamo rebinds torch.manual_seed to go through these two.
        "torch._compile._disable_dynamo.<locals>.inner",
        "torch._dynamo.eval_frame.DisableContext.__call__.<locals>._fn",
    }
)
"""Functions that only pass their caller's write or seed on."""

GENERATED_FILES = ("<eval_with_key>",)
"""How the names of the files that torch generates begin."""


def lookup(dotted: str) -> Any:
    """The object with this name in the loaded torch; raises AttributeError."""
    found = torch
    for part in dotted.split(".")[1:]:
        found = getattr(found, part)
    return found


def namespace(module: Any) -> Any:
    """Where a back end keeps its functions: several put a stand-in object in `sys.modules`."""
    return vars(module).get("m", module) if isinstance(module, ModuleType) else module


def native_setter(name: str) -> str:
    return f"torch._C.{name}"


def native_getter(switch: Switch) -> str:
    """For the switches whose getter is named after their setter."""
    return native_setter(str(switch.native).replace("_set_", "_get_"))


def frozen_property(holder: object, name: str) -> Any:
    """The descriptor, with its `getter` and `setter`, of an attribute that torch can freeze."""
    descriptor = vars(type(holder)).get(name)
    return descriptor if isinstance(descriptor, torch.backends.ContextProp) else None


def assign_even_if_frozen(holder: object, name: str, value: object) -> None:
    if descriptor := frozen_property(holder, name):
        descriptor.setter(value)
    else:
        setattr(holder, name, value)


def generator_cell(context_manager: Any) -> Any:
    """The closure cell in which a ``@contextmanager`` function keeps its generator function."""
    return context_manager.__closure__[context_manager.__code__.co_freevars.index("func")]


def read_cell(cell: tuple[str, str]) -> str:
    return str(native._get_fp32_precision_getter(*cell))


def write_cell(cell: tuple[str, str], precision: str) -> None:
    native._set_fp32_precision_setter(*cell, precision)


def write_determinism(enabled: bool, warn_only: bool) -> None:
    native._set_deterministic_algorithms(enabled, warn_only=warn_only)


def set_fallback(config: Any, name: str, value: object) -> object:
    """What a compiler's setting is in threads that have not assigned it; None for torch's own."""
    entry: Any = getattr(config, "_config", {}).get(name)
    if not hasattr(entry, "env_value_default"):
        return getattr(config, name) if value is None else value
    entry.env_value_default = entry.default if value is None else value
    return entry.env_value_default


def engine_name(number: int) -> str:
    return str(torch.backends.quantized._get_qengine_str(number))


def chosen_default_device() -> torch.device | None:
    """What `set_default_device` was given. The public getter starts CUDA to learn an index."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return None if context is None else torch.device(context.device)


def tensor_type_device() -> str:
    """The device that `set_default_tensor_type` implies."""
    return str(native._get_default_device())


def queueing_device_modules() -> list[Any]:
    modules = (sys.modules.get(f"torch.{name}") for name in ("cuda", "xpu", "mtia"))
    return [module for module in modules if hasattr(module, "_lazy_seed_tracker")]


def queued_seed(callback: Any) -> int | None:
    """The seed that a callback of `torch.cuda.manual_seed` or `manual_seed_all` will apply."""
    cells = dict(zip(callback.__code__.co_freevars, callback.__closure__ or (), strict=True))
    return int(cells["seed"].cell_contents) if "seed" in cells else None


def last_queued_cuda_seed() -> int | None:
    """The seed that CUDA will get last when it starts."""
    calls = [call for call in torch.cuda._lazy_seed_tracker.get_calls() if call]
    return queued_seed(calls[-1][0]) if calls else None


def restores_a_state(callback: Any) -> bool:
    return bool(callback.__qualname__.startswith("set_rng_state."))


def context_of_backward_call() -> Context | None:
    """torch hands it to a device's thread, and does not enter it there."""
    is_there = hasattr(native, "_is_key_in_tls") and native._is_key_in_tls("context")
    context = native._get_obj_in_tls("context") if is_there else None
    return context if isinstance(context, Context) else None


def state_bytes(generator: torch.Generator) -> bytes:
    """A generator's state, read with no tensor operation that a mode or a tracer could see."""
    state = generator.get_state()
    with native.DisableTorchFunction():
        return ctypes.string_at(state.data_ptr(), state.numel())


def split_manual_seed() -> None:
    """Up to torch 2.9 nothing lies beneath `manual_seed`. Move its body there, as 2.10 does.

    The function stays the same object, so every alias of it follows.
    """
    home, name = vars(torch.random), SEED_EVERYTHING.rpartition(".")[2]
    function = inspect.unwrap(torch.random.manual_seed)
    if name in home or getattr(function, "__globals__", None) is not home:
        return
    body = function.__code__
    if name not in body.co_names:
        home[name] = FunctionType(body.replace(co_name=name, co_qualname=name), home)
        function.__code__ = (lambda seed: _manual_seed_impl(seed)).__code__.replace(  # type: ignore[name-defined]  # noqa: F821
            co_name=body.co_name,
            co_qualname=body.co_qualname,
            co_filename=body.co_filename,
            co_firstlineno=body.co_firstlineno,
        )


_eval_frame: Any = getattr(getattr(native, "_dynamo", None), "eval_frame", None)
_hidden_on_sight: set[CodeType] = set()


def hide_from_dynamo(code: CodeType, *, with_callees: bool = True) -> None:
    """Have `torch.compile` run this code, and by default all that it calls, without tracing it."""
    if hasattr(_eval_frame, "set_code_exec_strategy"):
        skip = _eval_frame._FrameAction.SKIP
        callees = skip if with_callees else _eval_frame._FrameAction.DEFAULT
        _eval_frame.set_code_exec_strategy(code, _eval_frame._FrameExecStrategy(skip, callees))
    elif with_callees and hasattr(_eval_frame, "skip_code_recursive_flag"):
        if not _hidden_on_sight:
            wrapt.register_post_import_hook(_hide_on_sight, "torch._dynamo.convert_frame")
        _hidden_on_sight.add(code)
    elif hasattr(_eval_frame, "skip_code"):
        _eval_frame.skip_code(code)


def _hide_on_sight(converter: ModuleType) -> None:
    """Up to torch 2.6, only dynamo's own answer about a frame can hide its callees too."""

    def convert(wrapped: Any, instance: object, args: Any, kwargs: Any) -> Any:
        if args[0].f_code in _hidden_on_sight:
            return _eval_frame.skip_code_recursive_flag
        return wrapped(*args, **kwargs)

    if hasattr(converter, "CatchErrorsWrapper"):
        wrapt.wrap_function_wrapper(converter, "CatchErrorsWrapper.__call__", convert)

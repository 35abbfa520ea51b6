"""Private torch APIs for intercepting every tensor operation, with a `TorchDispatchMode`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import wrapt
from torch.utils import _python_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from torchguard.torch_state.private import hide_from_dynamo, native

_ALLOCATING = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
_IGNORING_SELF = re.compile(
    r"new_\w+|\w+_like|(_foreach_)?(copy|fill|zero)_"
    r"|(uniform|(log_)?normal|bernoulli|random|exponential|geometric|cauchy)_"
)
_MOVING_NO_DATA = re.compile(r"set_|resize_(as_)?|_unsafe_view|record_stream|is_pinned")
_LEFTOVERS = re.compile(
    r"philox_(seed|offset)|rng_state|unused|debug_attn_mask|reserve(Space)?|workspace"
)
"""In aten's schemas: what a kernel hands to its backward pass, and may not have written in full."""
_CONVOLVING = re.compile(r"\w*convolution\w*|conv(_transpose)?[123]d")
_COMPILES_UNDER_MODES = hasattr(_python_dispatch, "set_is_in_mode_without_ignore_compile_internals")
_modes: list[TorchDispatchMode] = []
"""torch 2.9 frees a mode that only its stack holds when it takes it off, and goes on using it."""


class OperatorFacts(NamedTuple):
    name: str
    is_view: bool
    """Or it is bookkeeping. It computes nothing."""
    allocates: bool
    lifts: bool
    """It brings in numbers from Python or numpy."""
    draws: bool
    communicates: bool
    parameters: tuple[str, ...]
    mutated: frozenset[str]
    unread: frozenset[str]
    """The parameters whose values do not matter."""
    leftovers: frozenset[int] = frozenset()
    """The places of the results that may hold what was in memory before."""
    convolves: bool = False


def facts_of(operator: Any) -> OperatorFacts:
    schema = getattr(operator, "_schema", None)
    if schema is None:  # Such as `cond`, whose branches are hidden.
        nothing: frozenset[str] = frozenset()
        return OperatorFacts(
            operator.name(), False, False, False, False, True, (), nothing, nothing
        )
    space, _, name = schema.name.partition("::")
    arguments = schema.arguments
    written = [each for each in arguments if each.alias_info and each.alias_info.is_write]
    unread = {each.name for each in written if each.kwarg_only}
    if _IGNORING_SELF.fullmatch(name):
        unread.add("self")
    is_aten = space == "aten"
    unread |= {each.name for each in arguments if is_aten and _LEFTOVERS.fullmatch(each.name)}
    results = enumerate(schema.returns if is_aten else ())
    lifts = name.startswith("lift_fresh")
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    is_view |= bool(_MOVING_NO_DATA.fullmatch(name))
    return OperatorFacts(
        f"{space}.{name}",
        is_view=not lifts and (is_view or space in ("profiler", "prim")),
        allocates=bool(_ALLOCATING.fullmatch(name)),
        lifts=lifts,
        draws=torch.Tag.nondeterministic_seeded in operator.tags,
        communicates="c10d" in space,
        parameters=tuple(each.name for each in arguments),
        mutated=frozenset(each.name for each in written),
        unread=frozenset(unread),
        leftovers=frozenset(place for place, each in results if _LEFTOVERS.fullmatch(each.name)),
        convolves=is_aten and bool(_CONVOLVING.fullmatch(name)),
    )


def on_every_operation(handle: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
    """For good, in this thread and its backward passes. `handle` must make the call."""

    class Mode(TorchDispatchMode):  # type: ignore[no-untyped-call]
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # Or compiled code would run eagerly.

        @classmethod
        def is_infra_mode(cls) -> bool:
            # The same, to an older dynamo.
            return not hasattr(TorchDispatchMode, "ignore_compile_internals")

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # torch's way of doing it imports dynamo.

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return handle(func, args, kwargs or {})

    hide_from_dynamo(Mode.__torch_dispatch__.__code__)
    mode = Mode()  # type: ignore[no-untyped-call]
    _modes.append(mode)
    if not _COMPILES_UNDER_MODES:
        _leave_for_compiled_calls(mode)
    if not hasattr(TorchDispatchMode, "supports_higher_order_operators"):
        _accept_higher_order_operators(mode)
    mode.__enter__()  # type: ignore[no-untyped-call]


def set_intercepting(is_on: bool) -> None:
    """Pause `on_every_operation`, or go on. Not under another mode, which would pop the wrong one.

    Nor in a backward pass, at whose end torch puts the thread's modes back.
    """
    if not _modes or native._current_autograd_node() is not None:
        return
    depth = native._len_torch_dispatch_stack()
    if is_on and not depth:
        native._push_on_torch_dispatch_stack(_modes[-1])
    elif not is_on and depth == 1 and native._get_dispatch_stack_at(0) is _modes[-1]:
        native._pop_torch_dispatch_stack(None)


def _leave_for_compiled_calls(mode: TorchDispatchMode) -> None:
    """An older dynamo compiles without modes, and under one finds its own graphs unfit to run."""

    def leave() -> Callable[[], None]:
        depth = native._len_torch_dispatch_stack()
        if not depth or native._get_dispatch_stack_at(depth - 1) is not mode:
            return lambda: None
        native._pop_torch_dispatch_stack(None)
        return partial(native._push_on_torch_dispatch_stack, mode)

    def make_context(wrapped: Any, context: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        getattr(context, "enter_exit_hooks", []).append(leave)

    hide_from_dynamo(leave.__code__)
    hide_from_dynamo(make_context.__code__)
    wrapt.register_post_import_hook(
        lambda module: wrapt.wrap_function_wrapper(
            module, "_TorchDynamoContext.__init__", make_context
        ),
        "torch._dynamo.eval_frame",
    )


def _accept_higher_order_operators(mode: Any) -> None:
    """In an older release, `cond` and its like raise under a mode that they have no rule for."""

    def dispatch(wrapped: Any, operator: Any, args: Any, kwargs: Any) -> Any:
        getattr(operator, "python_key_table", {}).setdefault(
            type(mode), lambda mode, /, *args, **kwargs: operator(*args, **kwargs)
        )
        return wrapped(*args, **kwargs)

    hide_from_dynamo(dispatch.__code__)
    wrapt.wrap_function_wrapper(torch._ops, "HigherOrderOperator.dispatch", dispatch)


def run_backward_in_this_thread() -> None:
    """A device's own thread has no Python caller or trace function, and numbers its nodes anew."""
    native._set_multithreading_enabled(False)


def running_backward_node() -> int | None:
    """Which of `graph_nodes_made` is being differentiated now, counted from 1."""
    node = native._current_autograd_node()
    return None if node is None else int(node._sequence_nr()) + 1


def storage_of(tensor: Any) -> tuple[Any, tuple[Any, ...], bool] | None:
    """Its storage, a key for the part that it shows and its version, and whether that is all."""
    with native.DisableTorchFunction():
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            tensor = getattr(tensor, "__dict__", {}).get("_local_tensor", tensor)
        if (
            tensor.layout is not torch.strided
            or tensor.is_nested
            or not native._has_storage(tensor)
        ):
            return None
        storage = tensor.untyped_storage()
        version = None if tensor.is_inference() else tensor._version
        part = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, version
        return storage, part, tensor.nbytes >= storage.nbytes()


def generator_identity(generator: Any) -> int:
    """An operation gets a new Python object for the same generator each time."""
    return int(generator._cdata)

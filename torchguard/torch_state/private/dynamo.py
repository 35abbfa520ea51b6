"""Private APIs of dynamo, for working under `torch.compile`. Nothing here imports it."""

import dis
import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any, NamedTuple, NoReturn, TypeVar

import wrapt

from torchguard.process.undo import Scope, not_inlined
from torchguard.torch_state.private import hide_from_dynamo

F = TypeVar("F", bound=Callable[..., Any])

ATTENTION_SCOPE = "torch.nn.attention._sdpa_kernel"
"""Makes the writes of `sdpa_kernel`, in eager code and in graphs."""

_TRACER = "torch._dynamo.symbolic_convert"
_RESUME = re.compile(r"__resume_at_(\d+)_")
_RUN_FOR_TRACED_CODE = {
    ("torch._dynamo.utils", "run_node"),
    ("torch._dynamo.variables.torch", "handle_use_deterministic_algorithms"),
}


class TracedInstruction(NamedTuple):
    """An instruction that dynamo is tracing."""

    code: CodeType
    globals: dict[str, Any]
    offset: int


def untraced(function: F) -> F:
    """Have compiled code break its graph at a call of `function`, and run the call as it is."""
    hide_from_dynamo(function.__code__)
    return not_inlined(function)


untraced(Scope.__enter__)
untraced(Scope.__exit__)


def is_loaded() -> bool:
    return _TRACER in sys.modules


def runs_traced_call(frame: FrameType) -> bool:
    """Whether dynamo makes a call here because the code that it traces does."""
    if frame.f_code.co_qualname == "DeterministicAlgorithmsVariable._call_func":
        # Of older releases, which also come here to undo the call when the trace ends.
        return frame.f_back is not None and frame.f_back.f_code.co_name == "create"
    return (frame.f_globals.get("__name__"), frame.f_code.co_name) in _RUN_FOR_TRACED_CODE


def is_compilers_own(frame: FrameType) -> bool:
    """Such as the timers that are open while it compiles, which put back nothing of the user's."""
    return frame.f_globals.get("__name__") == "torch._dynamo.utils"


def traced_instructions() -> Iterator[TracedInstruction]:
    """The stack that this thread is tracing, innermost first."""
    root = _find(_TRACER, "tls", "current_tx")
    tracer = root and root.output.current_tx
    while tracer is not None:
        yield TracedInstruction(
            tracer.f_code, tracer.f_globals, tracer.current_instruction.offset or 0
        )
        tracer = getattr(tracer, "parent", None)


def before_rewriting(code: CodeType) -> CodeType:
    """The code that dynamo compiled into `code`, or else `code`."""
    originals = _find("torch._dynamo.utils", "orig_code_map")
    return code if originals is None else originals.get(code, code)


def before_resuming(code: CodeType) -> CodeType:
    """The code whose rest, after a graph break, is `code`; or else `code`."""
    cache = _find("torch._dynamo.resume_execution", "ContinueExecutionCache")
    records = getattr(cache, "generated_code_metadata", None)
    record = None if records is None else records.get(code)
    return code if record is None else record.code


@lru_cache(maxsize=1024)
def unplaced_call(code: CodeType) -> int | None:
    """The offset, in `before_rewriting(code)`, of a call that broke the graph and lost its place.

    Older releases write that call anew, without a position. What is to follow it gives it away.
    """
    resumes = {int(found[1]) for name in code.co_names if (found := _RESUME.match(name))}
    calls = [
        call
        for call, after in pairwise(dis.get_instructions(before_rewriting(code)))
        if call.opname == "CALL"
        and (after.offset in resumes if resumes else after.opname == "RETURN_VALUE")
    ]
    is_lost = len(calls) == 1 and all(calls[0].positions != at for at in code.co_positions())
    return calls[0].offset if is_lost else None


def on_traced_assignment(notify: Callable[[str], None]) -> None:
    """Call `notify` with the name of each attribute whose assignment dynamo puts off."""

    def store_attr(wrapped: Any, instance: object, args: Any, kwargs: Any) -> Any:
        if len(args) > 1:
            notify(args[1])
        return wrapped(*args, **kwargs)

    def attach(module: Any) -> None:
        if hasattr(getattr(module, "SideEffects", None), "store_attr"):
            wrapt.wrap_function_wrapper(module, "SideEffects.store_attr", store_attr)

    wrapt.register_post_import_hook(attach, "torch._dynamo.side_effects")


def break_graph(reason: str) -> NoReturn:
    """While tracing: have the current call run outside the graph."""
    # An older dynamo takes only the second kind from a call that it runs itself.
    kinds = sys.modules["torch._dynamo.exc"].Unsupported, NotImplementedError
    raise type("Unsupported", kinds, {})(reason)


def _find(module: str, *path: str) -> Any:
    found = sys.modules.get(module)
    for name in path:
        found = getattr(found, name, None)
    return found

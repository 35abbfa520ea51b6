"""Shows the judges the program as it was written, where `torch.compile` runs it otherwise.

Dynamo calls some setters itself while it traces, puts assignments off until the end of the graph,
and runs all else from rewritten bytecode. Each time the real stack has no frame at the line that
makes the write, so stand-ins take the place of frames.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, cast

from torchguard.guard.attribution.frames import CodeKind, first_acting_frame, kind_of_code
from torchguard.guard.attribution.live_objects import GlobalsHandle
from torchguard.guard.attribution.source.locations import position
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE
from torchguard.torch_state.private import dynamo
from torchguard.torch_state.private.dynamo import TracedInstruction

_SWITCH_ATTRIBUTES = frozenset(name.rpartition(".")[2] for name in BY_ATTRIBUTE)
_PUT_OFF_LIMIT = 1024
_put_off: dict[int, dict[str, list[tuple[CodeType, GlobalsHandle, int]]]] = {}
"""By the id of a traced function's code: where it last assigned what may be a switch."""


@dataclass
class _StandIn:
    """As much of a frame as the guard reads."""

    f_code: CodeType
    f_globals: dict[str, Any]
    f_lasti: int
    _caller: FrameType | None

    @property
    def f_lineno(self) -> int:
        return position(self.f_code, self.f_lasti)[0] or self.f_code.co_firstlineno

    @property
    def f_locals(self) -> dict[str, Any]:
        return {}

    @property
    def f_back(self) -> FrameType | None:
        caller = self._caller
        if isinstance(caller, FrameType) and _is_generated(caller.f_code):
            return _restored(caller)
        return caller


def note_assignment(name: str) -> None:
    """Dynamo is tracing an assignment, which the compiled code will make from no line at all."""
    if name in _SWITCH_ATTRIBUTES and (steps := list(dynamo.traced_instructions())):
        if len(_put_off) >= _PUT_OFF_LIMIT:
            _put_off.pop(next(iter(_put_off)), None)
        kept = [(code, GlobalsHandle(module_globals), at) for code, module_globals, at in steps]
        _put_off.setdefault(id(steps[-1].code), {})[name] = kept


def as_written(frame: FrameType, args: Iterable[object]) -> FrameType:
    """`frame`, or a stand-in if dynamo is behind this call of a hooked function."""
    actor = first_acting_frame(frame) if dynamo.is_loaded() else None
    if actor is None:
        return frame
    if dynamo.runs_traced_call(actor):
        return _stack(list(dynamo.traced_instructions()), _outside_torch(actor)) or frame
    if not _is_generated(actor.f_code):
        return frame
    if position(actor.f_code, actor.f_lasti)[2] is None:
        assigned = _put_off.get(id(dynamo.before_rewriting(actor.f_code)), {})
        for name in args:
            if isinstance(name, str) and name in assigned:
                steps = [TracedInstruction(c, found.get(), at) for c, found, at in assigned[name]]
                return _stack(steps, _caller_of(actor)) or frame
    return _restored(actor) or frame


def is_being_traced(frame: FrameType) -> bool:
    actor = first_acting_frame(frame)
    return actor is not None and dynamo.runs_traced_call(actor)


def _restored(frame: FrameType) -> FrameType | None:
    code, offset = frame.f_code, frame.f_lasti
    if position(code, offset)[2] is None and (call := dynamo.unplaced_call(code)) is not None:
        code, offset = dynamo.before_rewriting(code), call
    return _stack([TracedInstruction(code, frame.f_globals, offset)], _caller_of(frame))


def _stack(steps: Sequence[TracedInstruction], caller: FrameType | None) -> FrameType | None:
    """The innermost of `steps` as a frame, with the others and then `caller` above it."""
    for code, module_globals, offset in reversed(steps):
        written = _written(code)
        at = offset if written is code else _offset_of(written, position(code, offset))
        caller = cast(FrameType, _StandIn(written, module_globals, at, caller))
    return caller if steps else None


def _caller_of(frame: FrameType) -> FrameType | None:
    """The caller of the function, past its own earlier parts, each of which calls the next."""
    written, caller = _written(frame.f_code), frame.f_back
    while caller and _is_generated(caller.f_code) and _written(caller.f_code) is written:
        caller = caller.f_back
    return caller


def _outside_torch(frame: FrameType | None) -> FrameType | None:
    while frame and kind_of_code(frame.f_code.co_filename) not in (
        CodeKind.USER,
        CodeKind.INSTALLED,
    ):
        frame = frame.f_back
    return frame


def _written(code: CodeType) -> CodeType:
    return dynamo.before_resuming(dynamo.before_rewriting(code))


def _is_generated(code: CodeType) -> bool:
    return _written(code) is not code


@lru_cache(maxsize=1024)
def _offset_of(code: CodeType, span: tuple[int | None, ...]) -> int:
    """The instruction at `span`, or else the first on its line, or else the very first."""
    positions = list(code.co_positions())
    exact = (index for index, other in enumerate(positions) if other == span)
    on_line = (index for index, other in enumerate(positions) if other[0] == span[0])
    return 2 * next(exact, next(on_line, 0))

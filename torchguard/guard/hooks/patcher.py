"""Wraps torch's functions so that the program cannot tell."""

import inspect
import sys
import threading
from collections.abc import Callable
from functools import lru_cache, partial, update_wrapper
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeAlias, cast

import wrapt

from torchguard.guard.attribution import dynamo_frames
from torchguard.guard.recording.recorder import Recorder
from torchguard.model.rules.violation import Violation
from torchguard.process.caching import computed_once
from torchguard.process.signals import held
from torchguard.torch_state import private
from torchguard.torch_state.private import dynamo

After: TypeAlias = Callable[[], None]
Hook: TypeAlias = Callable[[FrameType, tuple[Any, ...], dict[str, Any]], After | None]
"""Gets a frame at or below the caller's, and the arguments. May return a step for afterwards."""

_KEEP_THEIR_ALIASES = frozenset({"torch", "torchguard", *sys.stdlib_module_names})


class _Wrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """Pickled by name and copied as itself, like the function that it stands for."""

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.__wrapped__.__qualname__

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self


class _Judging(threading.local):
    active = False
    """One call of torch often passes through several hooks. Only the outermost judges it."""


class Patcher:
    def __init__(self, recorder: Recorder) -> None:
        self.surviving_faults = recorder.surviving_faults
        self.missing: list[str] = []
        self._judging = _Judging()
        dynamo.on_traced_assignment(self._note_assignment)

    def patch(self, hook: Hook, name: str, *aliases: str) -> None:
        """Hook the function with this dotted name, and those of `aliases` that are the same."""
        try:
            original = private.lookup(name)
        except AttributeError:
            self.missing.append(name)
            return
        wrapper = self.wrap(original, hook)
        homes = list(self._imported_early.get(id(original), ()))
        for dotted in (name, *aliases):
            module, _, attribute = dotted.rpartition(".")
            homes.append((vars(private.namespace(private.lookup(module))), attribute))
        for namespace, attribute in homes:
            if namespace.get(attribute) is original:
                namespace[attribute] = wrapper

    def surround(
        self,
        name: str,
        before: Callable[..., None] | None = None,
        after: Callable[..., None] | None = None,
        always: Callable[[], None] | None = None,
    ) -> None:
        """Unlike `patch`, it leaves other hooks on: it may surround the user's code, and forks."""
        home, _, attribute = name.rpartition(".")
        try:
            owner, original = private.lookup(home), private.lookup(name)
        except AttributeError:
            self.missing.append(name)
            return

        # A plain function, whose bound methods can be pickled as wrapt's cannot.
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if before:
                with self.surviving_faults:
                    before(sys._getframe(1), *args, **kwargs)
            try:
                result = original(*args, **kwargs)
            finally:
                if always:
                    with self.surviving_faults:
                        always()
            if after:
                with self.surviving_faults:
                    after(sys._getframe(1), result, *args, **kwargs)
            return result

        update_wrapper(wrapper, original)
        if isinstance(original, FunctionType):
            vars(wrapper)["__signature__"] = inspect.signature(original)
        private.hide_from_dynamo(wrapper.__code__)
        is_static = isinstance(vars(owner).get(attribute), staticmethod)
        setattr(owner, attribute, staticmethod(wrapper) if is_static else wrapper)

    def wrap(self, function: Any, hook: Hook) -> Any:
        is_native = isinstance(function, BuiltinFunctionType)
        attention_scope = _code_of(dynamo.ATTENTION_SCOPE)

        def dispatch(wrapped: Any, instance: object, args: Any, kwargs: Any) -> Any:
            caller = sys._getframe().f_back
            # Models enter `sdpa_kernel` in every layer, and it always restores what it writes.
            if caller is not None and caller.f_code is attention_scope:
                return wrapped(*args, **kwargs)
            if is_native and caller is not None:
                wrapped = partial(_calling_from, caller, wrapped)
            try:
                return self.call(hook, wrapped, args, kwargs)
            except Violation as violation:
                violation.__traceback__ = None
                raise

        private.hide_from_dynamo(dispatch.__code__)
        return _Wrapper(function, dispatch)

    def call(self, hook: Hook, function: Any, args: Any, kwargs: Any) -> Any:
        """Call `function`, unless `hook` raises Violation."""
        judging = self._judging
        if judging.active:
            return function(*args, **kwargs)
        # No handler comes between a write and its record, and a handler's own writes are judged.
        with held:
            judging.active = True
            try:
                after = None
                with self.surviving_faults:
                    after = hook(dynamo_frames.as_written(sys._getframe(1), args), args, kwargs)
                result = function(*args, **kwargs)
                if after is not None:
                    with self.surviving_faults:
                        after()
                return result
            except Violation as violation:
                if dynamo_frames.is_being_traced(sys._getframe(1)):
                    # Dynamo would disguise it. Outside the graph, the same call raises it plainly.
                    dynamo.break_graph(str(violation))
                # The traceback should end near the author's line, not deep inside the guard.
                violation.__traceback__ = None
                raise
            finally:
                judging.active = False

    def _note_assignment(self, name: str) -> None:
        with self.surviving_faults:
            dynamo_frames.note_assignment(name)

    @computed_once
    def _imported_early(self) -> dict[int, list[tuple[dict[str, Any], str]]]:
        """Where modules hold functions that they imported before the guard, by their ids.

        pickle refuses a function that is no longer what its own module has under its name.
        """
        homes: dict[int, list[tuple[dict[str, Any], str]]] = {}
        for name, module in list(sys.modules.items()):
            # The exact types, since asking a lazy module or a proxy anything may load it.
            if type(module) is ModuleType and name.partition(".")[0] not in _KEEP_THEIR_ALIASES:
                for attribute, value in list(vars(module).items()):
                    if type(value) is FunctionType or type(value) is BuiltinFunctionType:
                        homes.setdefault(id(value), []).append((vars(module), attribute))
        return homes


def _code_of(dotted: str) -> CodeType | None:
    try:
        return cast(CodeType, private.lookup(dotted).__code__)
    except AttributeError:
        return None


def _calling_from(caller: FrameType, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call as if from `caller`'s line. A warning from C++ is put down to the innermost frame."""
    code = caller.f_code
    relay = _relay_at(code.co_filename, code.co_name, caller.f_lineno or 1)
    return FunctionType(relay, caller.f_globals)(function, args, kwargs)


@lru_cache(maxsize=1024)
def _relay_at(filename: str, name: str, line: int) -> CodeType:
    relay = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    return relay.replace(co_filename=filename, co_name=name, co_firstlineno=line)

"""Judges writes to frozen or misspelt flags, and calls of a back end's `flags()`."""

import inspect
import sys
from functools import cache, partial
from types import FrameType, ModuleType

import torch

from torchguard.guard.attribution.authors import Author, find_author
from torchguard.guard.attribution.call_sites import site_of
from torchguard.guard.attribution.frames import first_acting_frame, program_frames
from torchguard.guard.judges.tf32 import Tf32Judge
from torchguard.guard.policy import Policy
from torchguard.model.findings import Place
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, DISABLED_BY_BARE_FLAGS, SWITCHES
from torchguard.model.pytorch.misspellings import misspelling
from torchguard.model.pytorch.names import FREEZING_MODULE
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.pytorch.tf32 import LEGACY
from torchguard.model.rules import advice
from torchguard.torch_state import access, private


class BackendJudge:
    def __init__(self, policy: Policy, tf32: Tf32Judge) -> None:
        self._tf32 = tf32
        self._decorators: dict[tuple[str, str], Author] = {}
        self._policy = policy
        self._freezer: Place | None = None

    def freezing(self, caller: FrameType) -> None:
        frame = next(program_frames(caller), None)
        if frame is None or flags_are_frozen():
            return
        actor = first_acting_frame(caller) or frame
        how = "" if actor is frame else f", by importing {actor.f_globals.get('__name__')}"
        place = site_of(frame).place
        tests = (site for site in map(site_of, program_frames(caller)) if site.is_test)
        if (test := next(tests, None)) and test.place.path != place.path:
            how += f", reached from {test.place}"
        self._freezer = Place(place.path, place.line, f"flags are frozen here{how}")

    def refused(self, caller: FrameType, switch: Switch, value: Value, error: Exception) -> None:
        """torch has raised `error` for a write to a frozen flag."""
        words = advice.frozen_flag(switch, site_of(caller).as_written(switch, value))
        error.add_note(f"torchguard: {self._who_froze()}. {words.fix}  [frozen-flag]")
        author = (found := find_author(caller)) and found.at_own_line()
        if author and not self._policy.waives("frozen-flag", author):
            related = (self._freezer,) if self._freezer else ()
            self._policy.record("frozen-flag", author, lambda: words, blocked=True, related=related)

    def assigning_other_name(
        self, caller: FrameType, module: ModuleType, name: str, value: object
    ) -> None:
        """An assignment to an attribute of one of torch's modules that is no switch."""
        if callable(value) or isinstance(value, ModuleType):
            return
        found = misspelling(module.__name__, name)
        # A name that exists is one that this torch, a vendor or a test has put there.
        if found is None or (found.kind != "function" and name in _names_of(module)):
            return
        author = find_author(caller)
        if author and not author.tool_role:
            code = repr(value) if type(value) in (bool, int, float, str) else "..."
            words = partial(advice.unknown_flag, f"{module.__name__}.{name}", found, code)
            self._policy.report("unknown-flag", author.at_own_line(), words)

    def making_flags(self, caller: FrameType, backend: str, given: dict[str, object]) -> None:
        """`given` holds the arguments of a call of ``backend.flags``, by name."""
        author, parameters = find_author(caller), BACKEND_FLAGS[backend]
        # For a misspelt keyword, torch's own TypeError is the better message.
        if not (author and backend in DISABLED_BY_BARE_FLAGS and given.keys() <= parameters.keys()):
            return
        author = author.at_own_line()
        if "enabled" not in given and access.read(parameters["enabled"]):
            words = partial(advice.flags_disables_backend, backend)
            self._policy.report("flags-disables-backend", author, words)
        elif author.site.is_decorator:
            self._decorators[backend, repr(given)] = author
        else:
            self._entering_flags(author, backend, given)

    def running_decorated(self, backend: str, given: dict[str, object]) -> None:
        if author := self._decorators.get((backend, repr(given))):
            self._entering_flags(author, backend, given)

    def _entering_flags(self, author: Author, backend: str, given: dict[str, object]) -> None:
        parameters = BACKEND_FLAGS[backend]
        if reset := [name for name in parameters if _is_reset(backend, name, given)]:
            words = partial(advice.flags_resets_others, backend, reset)
            self._policy.report("flags-resets-others", author, words)
        elif parameters["allow_tf32"] in LEGACY:
            self._tf32.reading_by(author, parameters["allow_tf32"])

    def _who_froze(self) -> str:
        if self._freezer:
            return f"{self._freezer}: {self._freezer.message}"
        how = f", by importing {FREEZING_MODULE}" if FREEZING_MODULE in sys.modules else ""
        return f"flags were frozen before the guard started{how}"


def flags_are_frozen() -> bool:
    return bool(torch.backends.flags_frozen())  # type: ignore[no-untyped-call]


def _names_of(module: ModuleType) -> set[str]:
    return {*vars(module), *vars(type(module)), *vars(private.namespace(module))}


def _is_reset(backend: str, name: str, given: dict[str, object]) -> bool:
    """Whether ``flags(**given)`` changes its parameter `name` without being asked to."""
    switch = BACKEND_FLAGS[backend][name]
    value = access.read(switch)
    if name in given or name == "enabled" or value is None:
        return False
    if switch.cell:
        return value not in ("none", access.read(SWITCHES["fp32_precision"]))
    # With the back end off, its own switches decide nothing.
    return given.get("enabled", False) is not False and value != _flags_default(backend, name)


@cache
def _flags_default(backend: str, name: str) -> object:
    return inspect.signature(private.lookup(f"{backend}.flags")).parameters[name].default

"""torch's own machinery around flags: `frozen-flag` and `flags-disables-backend`."""

import sys
from functools import partial
from types import FrameType

import torch

from torchguard.guard.authors import find_author, program_frames
from torchguard.guard.origins import first_acting_frame
from torchguard.guard.policy import Policy
from torchguard.guard.sites import site_of
from torchguard.model import advice
from torchguard.model.catalogue import BACKEND_FLAGS, DISABLED_BY_BARE_FLAGS
from torchguard.model.findings import Place
from torchguard.model.switch import Switch, Value
from torchguard.model.torch_names import FREEZING_MODULE
from torchguard.torch_state import access


class BackendJudge:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._freezer: Place | None = None

    def freezing(self, caller: FrameType) -> None:
        frame = next(program_frames(caller), None)
        if frame is None or flags_are_frozen():
            return
        actor = first_acting_frame(caller) or frame
        how = "" if actor is frame else f", by importing {actor.f_globals.get('__name__')}"
        place = site_of(frame).place
        self._freezer = Place(place.path, place.line, f"flags are frozen here{how}")

    def refused(self, caller: FrameType, switch: Switch, value: Value, error: Exception) -> None:
        """torch has raised `error` for a write to a frozen flag."""
        words = advice.frozen_flag(switch, switch.as_code(value))
        error.add_note(f"torchguard: {self._who_froze()}. {words.fix}  [frozen-flag]")
        author = find_author(caller)
        if author and not self._policy.waives("frozen-flag", author):
            related = (self._freezer,) if self._freezer else ()
            self._policy.record("frozen-flag", author, lambda: words, blocked=True, related=related)

    def making_flags(self, caller: FrameType, backend: str, given: dict[str, object]) -> None:
        """`given` holds the arguments of a call of ``backend.flags``, by name."""
        author = find_author(caller)
        if author is None or backend not in DISABLED_BY_BARE_FLAGS or "enabled" in given:
            return
        parameters = BACKEND_FLAGS[backend]
        # For a misspelt keyword, torch's own TypeError is the better message.
        if given.keys() <= parameters.keys() and access.read(parameters["enabled"]):
            del author.sites[1:]  # A seeding helper does not make this call for its caller.
            words = partial(advice.flags_disables_backend, backend)
            self._policy.report("flags-disables-backend", author, words)

    def _who_froze(self) -> str:
        if self._freezer:
            return f"{self._freezer}: {self._freezer.message}"
        how = f", by importing {FREEZING_MODULE}" if FREEZING_MODULE in sys.modules else ""
        return f"flags were frozen before the guard started{how}"


def flags_are_frozen() -> bool:
    return bool(torch.backends.flags_frozen())  # type: ignore[no-untyped-call]

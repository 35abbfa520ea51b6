"""Restores the grad mode, autocast or thread count that a test left changed: `leaked-mode`."""

from typing import NamedTuple

from torchguard.guard.policy import Policy
from torchguard.guard.testing.periods import Actor, Period, Turn
from torchguard.guard.testing.unhooked_changes import is_silenced, record_at
from torchguard.model.findings import Advice
from torchguard.process.undo import Undo
from torchguard.torch_state.modes import ModeAccess, readable_modes

_RULE = "leaked-mode"


class _SavedMode(NamedTuple):
    value: bool | int
    restore: Undo


class ModeFinder:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._known = {mode: _save(mode) for mode in readable_modes()}
        self._before: dict[Period, dict[ModeAccess, tuple[_SavedMode, Actor]]] = {}
        """Each mode as it was when the period changed it, and whose turn that was."""

    def look(self, turn: Turn | None) -> None:
        """Put down to `turn` whatever has changed since the last look."""
        for mode, saved in self._known.items():
            if (value := mode.read()) != saved.value:
                self._known[mode] = _save(mode)
                if turn:
                    before = self._before.setdefault(turn.period, {})
                    if before.setdefault(mode, (saved, turn.actor))[0].value == value:
                        del before[mode]

    def close(self, period: Period) -> None:
        for mode, (saved, actor) in self._before.pop(period, {}).items():
            left = self._known[mode].value
            if left == saved.value or period.modes == "keep":
                continue
            if is_silenced(self._policy, _RULE, actor):
                continue
            saved.restore()
            self._known[mode] = saved
            if period.modes == "report":
                change = f"{_in_words(left)}, not {_in_words(saved.value)}"
                message = f"{actor.name} left {mode.name} {change}, for the tests that follow"
                record_at(self._policy, _RULE, actor, Advice(message, mode.fix))


def _save(mode: ModeAccess) -> _SavedMode:
    return _SavedMode(mode.read(), mode.capture())


def _in_words(value: bool | int) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else f"at {value}"

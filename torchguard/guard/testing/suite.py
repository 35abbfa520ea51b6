"""Tracks which test or fixture is running, so that each change has one. Imports no torch."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import wrapt

from torchguard.guard.policy import Policy
from torchguard.guard.testing.draws import DrawWatch
from torchguard.guard.testing.periods import Period, Turn

if TYPE_CHECKING:
    from torchguard.guard.testing.leaks import LeakFinder, Leaks
    from torchguard.guard.testing.modes import ModeFinder


@dataclass
class Suite:
    """Periods overlap without nesting: a module's fixture starts in one test, and ends in another.

    So a change belongs to the period whose turn it is.
    """

    running: ClassVar["Suite | None"] = None
    policy: Policy
    leaks: "Leaks" = field(default_factory=dict)
    finder: "LeakFinder | None" = None
    """None until torch is imported."""
    draws: DrawWatch | None = None
    _modes: "ModeFinder | None" = None
    _turns: list[Turn] = field(default_factory=list)

    def __post_init__(self) -> None:
        wrapt.register_post_import_hook(self._attach, "torch")

    @property
    def turn(self) -> Turn | None:
        """None between periods, where a change becomes the baseline."""
        return next(reversed(self._turns), None)

    def begin(self, turn: Turn) -> None:
        self._hand_over(turn)
        self._turns.append(turn)

    def end(self, turn: Turn) -> None:
        if turn in self._turns:
            remaining = [other for other in self._turns if other is not turn]
            self._hand_over(next(reversed(remaining), None))
            self._turns = remaining

    def close(self, period: Period) -> None:
        """Report and restore what `period` has left changed."""
        self._hand_over(None)
        self._turns = [turn for turn in self._turns if turn.period is not period]
        if self.finder and self._modes:
            with self.policy.recorder.surviving_faults:
                self.leaks |= self.finder.close(period)
                self._modes.close(period)

    def _hand_over(self, successor: Turn | None) -> None:
        turn = self.turn
        if self.finder and self._modes:
            with self.policy.recorder.surviving_faults:
                # No hook names who changed a mode, so the running test or fixture is named.
                self._modes.look(turn)
                if not (turn and successor and turn.period is successor.period):
                    self.finder.look(turn)

    def _attach(self, torch: object) -> None:
        with self.policy.recorder.surviving_faults:
            from torchguard.guard.testing.leaks import LeakFinder
            from torchguard.guard.testing.modes import ModeFinder

            self.finder, self._modes = LeakFinder(self.policy), ModeFinder(self.policy)

"""Puts what the program does through the API on record."""

import sys

from torchguard.guard.authors import program_frames
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.guard.judges.writes import WriteJudge
from torchguard.guard.policy import Policy
from torchguard.guard.sites import site_of
from torchguard.model.findings import Place
from torchguard.model.record import Right
from torchguard.model.switch import Switch, Value


class ApiListener:
    def __init__(self, policy: Policy, writes: WriteJudge, seeds: SeedJudge) -> None:
        self._policy = policy
        self._writes = writes
        self._seeds = seeds

    def switch_set(self, switch: Switch, old: Value, new: Value, right: Right) -> None:
        with self._policy.recorder.surviving_faults:
            is_for_good = right in ("api", "config")
            if is_for_good:
                self._writes.ledger.overrule(switch)
            if is_for_good or old != new:
                self._writes.record(switch, old, new, right, self._place(right))

    def seed_set(self, seed: int, right: Right) -> None:
        with self._policy.recorder.surviving_faults:
            self._seeds.record(seed, "all", right, self._place(right))

    def _place(self, right: Right) -> Place:
        if right == "config":
            return Place(self._policy.config.path or "", 0)
        frame = next(program_frames(sys._getframe()), None)
        return site_of(frame).place if frame else Place("", 0)

"""Records the program's calls of `seed`, `flags` and `set_flags`, and warns. It never blocks."""

import sys
from functools import partial
from types import FrameType

from torchguard.guard.attribution.authors import Author, find_author, nearest_author
from torchguard.guard.attribution.call_sites import site_of
from torchguard.guard.attribution.frames import CodeKind, kind_of_code, program_frames
from torchguard.guard.judges.pinned_flags import Pins
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.guard.judges.tf32 import Tf32Judge
from torchguard.guard.judges.writes import WriteJudge
from torchguard.guard.policy import Policy
from torchguard.guard.testing.suite import Suite
from torchguard.model.findings import Advice, Place
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.record import Right
from torchguard.torch_state.choices import CHOICES
from torchguard.torch_state.provenance import NOWHERE, decorating_line


class ApiListener:
    def __init__(
        self, policy: Policy, writes: WriteJudge, seeds: SeedJudge, tf32: Tf32Judge
    ) -> None:
        self._policy = policy
        self._writes = writes
        self._log = writes.log
        self._reseeds, self._restores = seeds.reseeds, seeds.restores
        self._pins = Pins(policy)
        self._tf32 = tf32

    def about_to_set(self) -> None:
        with self._policy.recorder.surviving_faults:
            self._log.before_event(self._caller())

    def about_to_seed(self, seed: int) -> None:
        with self._policy.recorder.surviving_faults:
            if CHOICES.seeded_scopes or (author := _api_user()) is None:
                return
            self._restores.look()
            if mistake := self._reseeds.rewinding(author, seed, through_api=True):
                words = partial(_rewound, seed)
                self._restores.report_unless_undone(mistake.rule, author, words, mistake.devices)
            self._reseeds.note(author, seed, everywhere=False)

    def switch_set(self, switch: Switch, old: Value, new: Value, right: Right) -> None:
        with self._policy.recorder.surviving_faults:
            is_for_good = right in ("api", "config")
            if right == "config":
                self._pins.own(switch, new, Place(self._policy.config.path or "", 0))
            elif right == "api":
                self._pins.judge(_api_user(), switch, old, new)
            if is_for_good:
                self._writes.ledger.overrule(switch, old)
                self._writes.choose(switch, new)
                writer = nearest_author(sys._getframe()) if right == "api" else None
                self._writes.conflicts.written(writer, switch, lasts=True)
                if Suite.running and (author := nearest_author(sys._getframe())):
                    self._writes.in_tests.written(author, switch, old, right)
            if is_for_good or old != new:
                configured = Place(self._policy.config.path or "", 0)
                place = configured if right == "config" else self._caller()
                self._log.changed(switch, old, new, right, place)
            else:
                self._log.refresh(switch)
            self._tf32.written(None, switch, {})

    def seed_set(self, seed: int, right: Right) -> None:
        with self._policy.recorder.surviving_faults:
            if right == "api":
                self._reseeds.pin(seed)
            self._log.seeded(seed, "all", right, self._caller())

    def rng_state_loaded(self, seed: int, gpu_seeds: list[int | None], right: Right) -> None:
        with self._policy.recorder.surviving_faults:
            for gpu_seed in gpu_seeds:
                self._log.explain_seed(gpu_seed)
            self._log.seeded(seed, "all", right, self._caller())

    def _caller(self) -> Place:
        if place := decorating_line():
            return place
        frame = next(program_frames(sys._getframe()), None)
        return site_of(frame).place if frame else NOWHERE


def _api_user() -> Author | None:
    """None if no line of the program made the call, as when a child takes over its parent's."""
    frame: FrameType | None = sys._getframe()
    while frame and kind_of_code(frame.f_code.co_filename) in (CodeKind.GUARD, CodeKind.API):
        frame = frame.f_back
    return find_author(frame) if frame else None


def _rewound(seed: int) -> Advice:
    return Advice(
        f"This line has set the seed {seed} before, and the model is still the same: dropout,"
        " noise and shuffles now repeat",
        "Seed once at start-up, or add the epoch to the seed. For numbers that are meant to"
        f' repeat, use "with torchguard.seeded({seed}):"',
    )

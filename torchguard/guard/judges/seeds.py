"""Seeding of the global generators: `import-side-effect`, `partial-seed` and `lost-rng-state`."""

from collections.abc import Callable
from functools import partial
from types import FrameType

import torch

from torchguard.guard.attribution.authors import Author, find_author
from torchguard.guard.judges.reseeds import Mistake, Reseeds, in_use
from torchguard.guard.judges.rng_restores import RngRestores
from torchguard.guard.policy import Policy
from torchguard.guard.recording.changes import ChangeLog
from torchguard.model.record import Right
from torchguard.model.rules import advice
from torchguard.torch_state import private
from torchguard.torch_state.choices import CHOICES
from torchguard.torch_state.generators import (
    cuda_has_started,
    devices_in_use,
    gpu_name,
    initial_seeds,
    looks_chosen,
)


class SeedJudge:
    def __init__(self, policy: Policy, log: ChangeLog) -> None:
        self.reseeds = Reseeds(policy)
        self.restores = RngRestores(policy)
        self.rewinds = 0
        """How often the program has seeded, or has restored a state by itself."""
        self.before_seed: Callable[[FrameType], None] = lambda caller: None
        self.saved_kinds: set[str] = set()
        """The kinds of device, other than CUDA, whose state the program has taken."""
        self._policy = policy
        self._log = log
        self._seed_at_start = torch.initial_seed()

    def seeding_everything(self, caller: FrameType, seed: int | None) -> Callable[[], None]:
        """`seed` is None for `torch.seed()`. Returns what must be done once torch has seeded."""
        self.rewinds += 1
        if seed is not None:
            self.before_seed(caller)
        self.restores.look()
        author = find_author(caller)
        right, present = None, torch.initial_seed()
        if author is not None:
            self._log.before_event(author.site.place)
            right = self._general_right(author, seed)
            if right is None and (mistake := self.reseeds.mistake(author, seed)):
                right = self._report(author, mistake)

        def record() -> None:
            used = torch.initial_seed()
            changer = author.site.place if author and used != present else None
            self.restores.seeded(used, brought_in_by=changer)
            if author is None:
                self._log.explain_seed(used)
            else:
                self.reseeds.note(author, used, everywhere=True)
                self._log.seeded(used, "all", self._as_recorded(author, right), author.site.place)

        return record

    def seeding_cuda(self, caller: FrameType, seed: int | None, *, every_gpu: bool) -> None:
        self.rewinds += 1
        self.restores.look()
        if author := find_author(caller):
            self._judge_cuda_seed(author, seed, every_gpu)
        else:
            self._log.explain_seed(seed)
        if cuda_has_started():
            self.restores.seeded(seed)

    def seeding_other(self, caller: FrameType, kind: str, seed: int, *, every: bool) -> None:
        """The RNG states of these devices are not followed, so only `partial-seed` can be told."""
        self.rewinds += 1
        if (author := find_author(caller)) is None:
            return
        self._log.before_event(author.site.place)
        right: Right | None = "scope" if CHOICES.seeded_scopes else None
        if self._leaves_cpu_unseeded(author) and kind not in self.saved_kinds:
            words = partial(advice.partial_seed, str(seed), every_gpu=every, kind=kind)
            entry = self._policy.report("partial-seed", author, words, only_warns=True)
            right = author.right_when_reported if entry else "allowed"
        devices = kind if every or kind == "mps" else f"{kind}:current"
        self._log.seeded(seed, devices, self._as_recorded(author, right), author.site.place)

    def randomising_cuda(self, caller: FrameType, *, every_gpu: bool) -> Callable[[], None] | None:
        # Until CUDA starts the call only waits, and any queued seed will overwrite it.
        if not cuda_has_started() or (author := find_author(caller)) is None:
            return None
        self.rewinds += 1
        self.restores.look()
        self._log.before_event(author.site.place)
        gpu = gpu_name()
        devices = "cuda" if every_gpu else gpu
        right: Right | None = "scope" if CHOICES.seeded_scopes else None
        is_non_owner = author.is_installed or self.reseeds.blocks(author)
        is_excused = right or author.is_under_test or self._policy.lists(author)
        if is_non_owner and not is_excused and (lost := in_use(devices)):
            call = ("seed_all", "every GPU") if every_gpu else ("seed", "the GPU")
            words = partial(advice.seed_randomised, f"torch.cuda.{call[0]}", call[1])
            stands = self.restores.report_unless_undone("global-reseed", author, words, lost)
            right = author.right_when_reported if stands else "allowed"

        def record() -> None:
            used = initial_seeds().get(gpu)
            self.restores.seeded(used)
            self._log.seeded(used, devices, self._as_recorded(author, right), author.site.place)

        return record

    def restoring_cuda(self, caller: FrameType) -> None:
        seed = None if cuda_has_started() else private.last_queued_cuda_seed()
        if seed is not None and (author := find_author(caller)):
            words = partial(advice.lost_rng_state, seed)
            self._policy.report("lost-rng-state", author.at_own_line(), words)

    def cpu_is_seeded(self) -> bool:
        # Asking the generator also covers seeds from before the guard, and restored checkpoints.
        seed = torch.initial_seed()
        return seed != self._seed_at_start or looks_chosen(seed) or CHOICES.has_loaded_rng_state

    def _leaves_cpu_unseeded(self, author: Author) -> bool:
        is_scoped = CHOICES.seeded_scopes > 0 or self.restores.is_saved("program", "fork_rng")
        return not (self.cpu_is_seeded() or _will_seed_everything(author) or is_scoped)

    def _judge_cuda_seed(self, author: Author, seed: int | None, every_gpu: bool) -> None:
        self._log.before_event(author.site.place)
        current = gpu_name() if cuda_has_started() else "cuda:current"
        devices = "cuda" if every_gpu else current
        if not self._leaves_cpu_unseeded(author):
            right = self._general_right(author, seed, devices)
        else:
            words = partial(advice.partial_seed, str(seed), every_gpu=every_gpu)
            entry = self._policy.report("partial-seed", author, words)
            right = author.right_when_reported if entry else "allowed"
        # Beside a seed for every device, one for CUDA is no second mistake.
        if right is None and not _will_seed_everything(author):
            if mistake := self.reseeds.rewinding(author, seed, devices):
                right = self._report(author, mistake)
            self.reseeds.note(author, seed, everywhere=False)
        self._log.seeded(seed, devices, self._as_recorded(author, right), author.site.place)

    def _general_right(self, author: Author, seed: int | None, reach: str = "all") -> Right | None:
        """What holds for any seed: `seeded` excuses it, and an import must not set it."""
        if CHOICES.seeded_scopes > 0:
            return "scope"
        importer = author.importing()
        if importer and self._policy.in_test_run and importer.is_test:
            return "owner"
        if importer and not (author.configures_tests() or self._policy.lists(author)):
            words = partial(advice.seed_on_import, "..." if seed is None else str(seed))
            # Before CUDA starts, the CPU's state stands in for those that cannot be read.
            devices = {"cpu", *devices_in_use()} if reach == "all" else in_use(reach) or ["cpu"]
            return self._report(author, Mistake(words, devices, "import-side-effect"))
        return None

    def _report(self, author: Author, mistake: Mistake) -> Right:
        words, devices, rule = mistake
        if any(device != "cpu" for device in devices):
            words = partial(advice.on_gpus_too, words)
        blocks = self.reseeds.blocks(author)
        stands = self.restores.report_unless_undone(rule, author, words, devices, blocks=blocks)
        return author.right_when_reported if stands else "allowed"

    def _as_recorded(self, author: Author, right: Right | None) -> Right:
        # What the entry point saves by hand is more often a checkpoint than a scope.
        is_scoped = self.restores.is_saved("fork_rng") or (
            not author.is_entry_point and self.restores.is_saved("program")
        )
        return "scope" if is_scoped else right or "owner"


def _will_seed_everything(author: Author) -> bool:
    return any(site.function_seeds_everything for site in author.sites[:2])

"""Seeding of the global generators: `import-side-effect`, `partial-seed` and `lost-rng-state`."""

from collections.abc import Callable
from functools import partial
from types import FrameType

import torch

from torchguard.guard.attribution.authors import Author, find_author
from torchguard.guard.attribution.source.spellings import STREAMS
from torchguard.guard.judges.reseeds import Reseeds
from torchguard.guard.policy import Policy
from torchguard.guard.recording.changes import ChangeLog
from torchguard.model.findings import Advice
from torchguard.model.record import Right
from torchguard.model.rules import advice
from torchguard.torch_state import private
from torchguard.torch_state.choices import CHOICES
from torchguard.torch_state.generators import cuda_has_started, looks_chosen


class SeedJudge:
    def __init__(self, policy: Policy, log: ChangeLog) -> None:
        self.reseeds = Reseeds(policy)
        self._policy = policy
        self._log = log
        self._seed_at_start = torch.initial_seed()

    def seeding_everything(self, caller: FrameType, seed: int | None) -> Callable[[], None]:
        """`seed` is None for `torch.seed()`. Returns what must be done once torch has seeded."""
        author = find_author(caller)
        if author is None:
            return lambda: self._log.explain_seed(torch.initial_seed())
        place = author.site.place
        self._log.before_event(place)
        right = self._general_right(author, seed)
        if right is None and (words := self.reseeds.mistake(author, seed)):
            right = self._report("global-reseed", author, words, self.reseeds.blocks(author))

        def enter_in_books() -> None:
            if right != "scope":
                self.reseeds.note(author, seed, everywhere=True)
            self._log.seeded(torch.initial_seed(), "all", right or "owner", place)

        return enter_in_books

    def seeding_cuda(self, caller: FrameType, seed: int | None, *, every_gpu: bool) -> None:
        author = find_author(caller)
        if author is None:
            self._log.explain_seed(seed)
            return
        self._log.before_event(author.site.place)
        will_be_seeded = any(site.function_seeds_everything for site in author.sites[:2])
        if self.cpu_is_seeded() or will_be_seeded or _is_scoped(author):
            right = self._general_right(author, seed)
        else:
            words = partial(advice.partial_seed, str(seed), every_gpu=every_gpu)
            right = self._report("partial-seed", author, words)
        # Beside a seed for every device, one for CUDA is no second mistake.
        if right is None and not will_be_seeded:
            if rewound := self.reseeds.rewinding(author, seed):
                right = self._report("global-reseed", author, rewound, self.reseeds.blocks(author))
            self.reseeds.note(author, seed, everywhere=False)
        current = torch.cuda.current_device() if cuda_has_started() else "current"
        devices = "cuda" if every_gpu else f"cuda:{current}"
        self._log.seeded(seed, devices, right or "owner", author.site.place)

    def restoring_cuda(self, caller: FrameType) -> None:
        seed = None if cuda_has_started() else private.last_queued_cuda_seed()
        if seed is not None and (author := find_author(caller)):
            words = partial(advice.lost_rng_state, seed)
            self._policy.report("lost-rng-state", author.at_own_line(), words)

    def cpu_is_seeded(self) -> bool:
        # Asking the generator also covers seeds from before the guard, and restored checkpoints.
        seed = torch.initial_seed()
        return seed != self._seed_at_start or looks_chosen(seed)

    def _general_right(self, author: Author, seed: int | None) -> Right | None:
        """What holds for any seed: a scope excuses it, and an import must not set it."""
        if _is_scoped(author):
            return "scope"
        importer = author.importing()
        if importer and self._policy.in_test_run and importer.is_test:
            return "owner"
        if importer and not (author.configures_tests() or self._policy.lists(author)):
            words = partial(advice.seed_on_import, "..." if seed is None else str(seed))
            return self._report("import-side-effect", author, words)
        return None

    def _report(
        self, rule: str, author: Author, words: Callable[[], Advice], blocks: bool = False
    ) -> Right:
        entry = self._policy.report(rule, author, words, blocks=blocks)
        return author.right_when_reported if entry else "allowed"


def _is_scoped(author: Author) -> bool:
    return CHOICES.seeded_scopes > 0 or author.role(STREAMS) is not None

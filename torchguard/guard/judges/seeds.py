"""Seeding of the global generators: `import-side-effect` and `partial-seed`."""

import time
from collections.abc import Callable
from functools import partial
from types import FrameType

import torch

from torchguard.guard.authors import Author, find_author
from torchguard.guard.policy import Policy
from torchguard.guard.source.subjects import STREAMS
from torchguard.model import advice
from torchguard.model.findings import Advice, Place
from torchguard.model.record import Right
from torchguard.torch_state.streams import looks_chosen

_SEEDS_KEPT_APART = 16
"""A line that sets more seeds than this, as one a step does, has the rest only counted."""


class SeedJudge:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._seed_at_start = torch.initial_seed()
        self._seeds_by_place: dict[Place, set[int | None]] = {}

    def seeding_everything(self, caller: FrameType, seed: int) -> None:
        if author := find_author(caller):
            right = self._general_right(author, seed) or "owner"
            self.record(seed, "all", right, author.site.place)

    def seeding_cuda(self, caller: FrameType, seed: int | None, *, every_gpu: bool) -> None:
        author = find_author(caller)
        if author is None:
            return
        will_be_seeded = any(site.function_seeds_everything for site in author.sites[:2])
        if self.cpu_is_seeded() or will_be_seeded or author.role(STREAMS):
            right = self._general_right(author, seed)
        else:
            words = partial(advice.partial_seed, str(seed), every_gpu=every_gpu)
            right = self._report("partial-seed", author, words)
        devices = "cuda" if every_gpu else "cuda:current"
        self.record(seed, devices, right or "owner", author.site.place)

    def record(self, seed: int | None, devices: str, right: Right, place: Place) -> None:
        seeds = self._seeds_by_place.setdefault(place, set())
        if len(seeds) < _SEEDS_KEPT_APART:
            seeds.add(seed)
        kept = seed if seed in seeds else None
        self._policy.recorder.count(
            ("seed", kept, devices, right, place),
            lambda id: {
                "event": "seed",
                "id": id,
                "time": time.time(),
                "seed": kept,
                "devices": devices,
                "right": right,
                "path": place.path,
                "line": place.line,
            },
        )

    def _general_right(self, author: Author, seed: int | None) -> Right | None:
        """What holds for any seed: a scope excuses it, and an import must not set it."""
        if author.role(STREAMS):
            return "scope"
        if author.importing() and not (author.configures_tests() or self._policy.lists(author)):
            words = partial(advice.seed_on_import, str(seed))
            return self._report("import-side-effect", author, words)
        return None

    def _report(self, rule: str, author: Author, words: Callable[[], Advice]) -> Right:
        if self._policy.report(rule, author, words) is None:
            return "allowed"
        return "installed" if author.is_installed else "violation"

    def cpu_is_seeded(self) -> bool:
        # Asking the generator also covers seeds from before the guard, and restored checkpoints.
        seed = torch.initial_seed()
        return seed != self._seed_at_start or looks_chosen(seed)

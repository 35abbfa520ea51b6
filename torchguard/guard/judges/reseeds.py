"""A seed that rewinds the global generator, or replaces the program's seed: `global-reseed`."""

from collections import deque
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import torch

from torchguard.guard.attribution.authors import Author
from torchguard.guard.attribution.source import seeding
from torchguard.guard.judges.trials import Models, Moment
from torchguard.guard.policy import Policy
from torchguard.model.findings import Advice, Place
from torchguard.model.rules import advice
from torchguard.model.rules.as_written import is_in_loop, seed_value
from torchguard.torch_state.generators import devices_in_use, looks_chosen
from torchguard.torch_state.ranks import loader_worker

_SEEDS_PER_PLACE = 64


class Mistake(NamedTuple):
    """What a seed is, unless the RNG states of `devices` are put back."""

    words: Callable[[], Advice]
    devices: Collection[str]
    rule: str = "global-reseed"


class Reseeds:
    """Remembers who has set which seed. A seed of None is that of `torch.seed()`."""

    def __init__(self, policy: Policy) -> None:
        self.models = Models()
        self._policy = policy
        self._by_place: dict[Place, dict[int, Moment]] = {}
        self._chosen = deque(filter(looks_chosen, [torch.initial_seed()]), _SEEDS_PER_PLACE)
        """The latest seeds that the program itself has set."""
        self._is_pinned = False
        """By `torchguard.seed`."""

    def forget_places(self) -> None:
        self._by_place = {}

    def pin(self, seed: int) -> None:
        self._chosen.append(seed)
        self._is_pinned = True

    def mistake(self, author: Author, seed: int | None) -> Mistake | None:
        """For a seeding of every device."""
        if author.is_under_test or self._policy.lists(author):
            return None
        # A loader worker has a generator of its own, and is expected to seed it.
        in_worker = loader_worker() is not None
        present = torch.initial_seed()
        is_another = seed is None or seed % 2**64 != present
        programs = present if present in self._chosen else None
        replaced = partial(advice.seed_replaced, programs, seed)
        if author.is_installed and seed is None:
            return Mistake(advice.seed_randomised, {"cpu", *devices_in_use()})
        if author.is_installed and not in_worker and programs is not None and is_another:
            return Mistake(replaced, {"cpu", *devices_in_use()})
        if rewound := self.rewinding(author, seed):
            return rewound
        # A seed that may change, as with the epoch, is no mistake until it is seen to repeat.
        is_bound = self.blocks(author) and not (in_worker or author.is_installed)
        if is_bound and (seed is None or _is_constant(author)):
            changed = {"cpu", *devices_in_use()} if is_another else devices_in_use()
            return Mistake(replaced, changed) if changed else None
        return None

    def rewinding(
        self, author: Author, seed: int | None, reach: str = "all", *, through_api: bool = False
    ) -> Mistake | None:
        """Through the API anyone may begin a trial, and only a model's draws count."""
        seeds = self._by_place.get(author.site.place, {})
        if seed is None or (earlier := seeds.get(seed % 2**64)) is None:
            return None
        is_exempt = author.is_under_test or (author.is_framework and author.is_installed)
        if is_exempt or self._policy.lists(author) or _is_drawn(author):
            return None
        if author.is_entry_point or through_api:
            moment = seeds[seed % 2**64] = self.models.now(earlier)
            if moment.begins_trial or (through_api and not self.models.updates()):
                return None
        words = partial(_repeated, author, seed)
        return Mistake(words, devices) if (devices := in_use(reach)) else None

    def blocks(self, author: Author) -> bool:
        return self._is_pinned and not author.is_entry_point

    def note(self, author: Author, seed: int | None, *, everywhere: bool) -> None:
        if seed is None:
            return
        seeds = self._by_place.setdefault(author.site.place, {})
        if len(seeds) < _SEEDS_PER_PLACE and seed % 2**64 not in seeds:
            seeds[seed % 2**64] = self.models.now(None)
        if everywhere and not author.is_installed and seed not in self._chosen:
            self._chosen.append(seed)


def in_use(reach: str) -> list[str]:
    """The devices in use that a seed for "all", "cuda" or "cuda:N" reaches."""
    return [name for name in devices_in_use() if reach in ("all", name, name.partition(":")[0])]


def _repeated(author: Author, seed: int) -> Advice:
    chain, when = author.site.chain, "to a seed that this line has set before"
    return advice.global_reseed(when, seed_value(chain, str(seed)), in_loop=is_in_loop(chain))


def _is_constant(author: Author) -> bool:
    return seeding.is_constant(*author.site.call, (site.compiled for site in author.callers))


def _is_drawn(author: Author) -> bool:
    """A seed drawn on the spot is set twice to give an image and its mask the same transform."""
    callers = author.callers[len(author.sites) :][:1]
    return seeding.is_drawn(site.call for site in (author.site, *callers))

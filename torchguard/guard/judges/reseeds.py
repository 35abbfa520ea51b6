"""The global stream rewound or replaced: `global-reseed`."""

from collections.abc import Callable
from functools import partial

import torch

from torchguard.guard.attribution.authors import Author
from torchguard.guard.attribution.source import seeding
from torchguard.guard.policy import Policy
from torchguard.model.findings import Advice, Place
from torchguard.model.rules import advice
from torchguard.torch_state.generators import looks_chosen, numbers_were_drawn
from torchguard.torch_state.ranks import loader_worker

_SEEDS_PER_PLACE = 64


class Reseeds:
    """Remembers who has set which seed. A seed of None is that of `torch.seed()`."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._by_place: dict[Place, set[int]] = {}
        self._programs = seed if looks_chosen(seed := torch.initial_seed()) else None
        self._is_pinned = False
        """By `torchguard.seed`."""

    def forget_places(self) -> None:
        self._by_place = {}

    def pin(self, seed: int) -> None:
        self._programs, self._is_pinned = seed, True

    def mistake(self, author: Author, seed: int | None) -> Callable[[], Advice] | None:
        """The wording, if this seeding of every device is a finding."""
        if author.is_under_test or self._policy.lists(author):
            return None
        # A loader worker has a stream of its own, and is expected to seed it.
        in_worker = loader_worker() is not None
        if author.is_installed and seed is None:
            return advice.seed_randomised
        if author.is_installed and not in_worker and self._programs not in (None, seed):
            return partial(advice.seed_replaced, self._programs, seed)
        if rewound := self.rewinding(author, seed):
            return rewound
        if self.blocks(author) and not (in_worker or author.is_installed or _varies(author)):
            changes_stream = seed != torch.initial_seed() or numbers_were_drawn()
            return partial(advice.seed_replaced, self._programs, seed) if changes_stream else None
        return None

    def rewinding(self, author: Author, seed: int | None) -> Callable[[], Advice] | None:
        if seed not in self._by_place.get(author.site.place, ()):
            return None
        is_exempt = author.is_under_test or (author.is_framework and author.is_installed)
        if is_exempt or self._policy.lists(author) or _is_drawn(author) or not numbers_were_drawn():
            return None
        return partial(advice.global_reseed, "to a seed that this line has set before", str(seed))

    def blocks(self, author: Author) -> bool:
        return self._is_pinned and not author.is_entry_point

    def note(self, author: Author, seed: int | None, *, everywhere: bool) -> None:
        seeds = self._by_place.setdefault(author.site.place, set())
        if seed is not None and len(seeds) < _SEEDS_PER_PLACE:
            seeds.add(seed)
        if everywhere and seed != self._programs:
            self._programs = None if author.is_installed else seed


def _varies(author: Author) -> bool:
    """Without source, the seed may be a new one each time."""
    where = author.site.location
    return where is None or seeding.is_varying(where) or _is_drawn(author)


def _is_drawn(author: Author) -> bool:
    """Here, or by the caller that hands it over."""
    handing_over = [site for site in author.callers[1:2] if "seed" in site.text.lower()]
    sites = (author.site, *handing_over)
    return any(site.location and seeding.is_drawn(site.location) for site in sites)

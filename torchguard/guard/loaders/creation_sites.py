"""Remembers which line made a loader or sampler, without touching the object or keeping it."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import dropwhile
from types import FrameType
from typing import Generic, TypeVar

import torch

from torchguard.guard.attribution.authors import Author, nearest_author
from torchguard.guard.attribution.live_objects import own_attributes
from torchguard.guard.policy import Policy
from torchguard.guard.recording.events import frames, stamp
from torchguard.model import record
from torchguard.model.findings import Advice, Place
from torchguard.model.rules.waivers import waived, waived_rules
from torchguard.process.launch import launcher_job
from torchguard.process.unpatched import os
from torchguard.torch_state.fingerprints import digest
from torchguard.torch_state.ranks import peer_rank

T = TypeVar("T")

_RECENT = 64


class WeakIdDict(Generic[T]):
    """A weak dictionary by identity: the keys' own __hash__ and __eq__ are the user's code."""

    def __init__(self) -> None:
        self._values: dict[int, tuple[weakref.ref[object], T]] = {}

    def get(self, subject: object) -> T | None:
        reference, value = self._values.get(id(subject), (None, None))
        return value if reference and reference() is subject else None

    def put(self, subject: object, value: T) -> T:
        key, values = id(subject), self._values
        values[key] = weakref.ref(subject, lambda _: values.pop(key, None)), value
        return value

    def items(self) -> list[tuple[object, T]]:
        return [(reference(), value) for reference, value in self._values.copy().values()]


@dataclass
class CreationSite:
    author: Author
    name: str
    """Of what was made."""
    allowed: frozenset[str]
    """What `allow` waived at the time."""
    is_direct: bool
    """False if a library made it, and the author only called the library."""

    @property
    def place(self) -> Place:
        return self.author.site.place

    def waives(self, policy: Policy, rule: str) -> bool:
        with self._allowing():
            return policy.waives(rule, self.author)

    def report(self, policy: Policy, rule: str, advice: Callable[[], Advice]) -> None:
        with self._allowing():
            policy.report(rule, self.author, advice)

    def located(self, id: int) -> record.Located:
        return {
            **stamp(id, self.place),
            "source": self.author.site.text,
            "stack": frames(self.author.stack()),
            "rank": peer_rank(),
            "job": digest((launcher_job(), os.environ.get("TORCHELASTIC_RESTART_COUNT"))),
        }

    @contextmanager
    def _allowing(self) -> Iterator[None]:
        token = waived.set(waived_rules() | self.allowed)
        try:
            yield
        finally:
            waived.reset(token)


def creation_at(frame: FrameType, name: str, kind: type = object) -> CreationSite | None:
    """The user's nearest line, past the constructors of `kind` itself."""
    author = nearest_author(frame)
    if author is None:
        return None
    constructors = {f"{base.__qualname__}.__init__" for base in kind.__mro__}
    sites = list(dropwhile(lambda s: s.function in constructors, author.callers)) or author.callers
    site = next((site for site in sites if not site.is_installed), sites[0])
    return CreationSite(Author(author.callers, [site]), name, waived_rules(), site is sites[0])


class CreationSites:
    def __init__(self) -> None:
        self._creations: WeakIdDict[CreationSite] = WeakIdDict()

    def of(self, subject: object, frame: FrameType) -> CreationSite | None:
        """A copy, or what is older than the guard, is attributed to the line that first uses it."""
        made = self._creations.get(subject)
        if made is None and (made := creation_at(frame, type(subject).__name__, type(subject))):
            self._creations.put(subject, made)
        return made

    def known(self, subject: object) -> CreationSite | None:
        return self._creations.get(subject)

    def loader_made(self, loader: object, frame: FrameType) -> None:
        made = creation_at(frame, type(loader).__name__, type(loader))
        if made is None:
            return
        fields = own_attributes(loader)
        if not made.is_direct:
            made = self._original(fields.get("dataset")) or made
        self._creations.put(loader, made)
        sampler = fields.get("sampler")
        if type(sampler) is torch.utils.data.RandomSampler and not self._creations.get(sampler):
            self._creations.put(sampler, made)

    def _original(self, dataset: object) -> CreationSite | None:
        """That of the user's own loader, which a framework is rebuilding."""
        for other, made in reversed(self._creations.items()[-_RECENT:]):
            is_loader = issubclass(type(other), torch.utils.data.DataLoader)
            if is_loader and made.is_direct and own_attributes(other).get("dataset") is dataset:
                return made
        return None

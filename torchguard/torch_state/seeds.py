"""`seed`, `seeded` and `generator`: seeding for good, for a block, and of a private generator."""

import hashlib
import operator
from functools import partial
from typing import SupportsIndex

import torch

from torchguard.model.record import Right
from torchguard.process import handover
from torchguard.process.undo import Scope, Undo
from torchguard.torch_state import generators
from torchguard.torch_state.choices import CHOICES
from torchguard.torch_state.named_generators import NAMED
from torchguard.torch_state.open_scopes import Layers, exclusively
from torchguard.torch_state.private.dynamo import untraced
from torchguard.torch_state.provenance import PROVENANCE, calling_line
from torchguard.torch_state.ranks import rank_offset

_SEED_LIMIT = 2**64
_scopes = Layers()


@untraced
def seed(seed: SupportsIndex, *, per_rank: bool = False) -> int:
    """Seed `random`, numpy, torch and every device, and return the seed that was used.

    `per_rank` adds this process's global rank to it.
    """
    number = _checked(seed)
    used = _prepare(number, per_rank)
    if CHOICES.listener:
        CHOICES.listener.about_to_seed(used)
    with exclusively():
        if _scopes.are_all_elsewhere():
            # Other threads' or tasks' scopes keep their states, and the last one ends on this.
            _scopes.open[0].undo = partial(_seed, number, used)
        else:
            _seed(number, used)
    _announce(used, "api")
    return used


@untraced
def seeded(seed: SupportsIndex, *, per_rank: bool = False) -> Scope:
    """Give a block or function the RNG states of ``seed(seed)``; the caller's stay untouched."""
    number = _checked(seed)

    def apply() -> Undo:
        generators.refuse_during_capture("seeded")
        used = _prepare(number, per_rank)
        with exclusively():
            layer = _scopes.push(partial(_borrow, number, used))
            CHOICES.seeded_scopes += 1

        def undo() -> None:
            with exclusively():
                CHOICES.seeded_scopes -= 1
                _scopes.end(layer)

        try:
            _announce(used, "scope")
        except BaseException:  # A signal handler's: the block will not be entered, nor left.
            undo()
            raise
        return undo

    return Scope("seeded", apply)


@untraced
def generator(
    name: str, *, per_rank: bool = False, device: torch.device | str = "cpu"
) -> torch.Generator:
    """A new generator whose numbers depend only on the run's seed and `name`.

    The run's seed is that of `seed` or `seeded`, or else ``torch.initial_seed()``. After `seed`,
    every rank gets the same numbers unless `per_rank` is given here.
    """
    if not isinstance(name, str):
        raise TypeError(f"a generator's name must be a string, not {name!r}")
    base = torch.initial_seed() if CHOICES.seed is None else CHOICES.seed
    text = f"{base}:{rank_offset() if per_rank else ''}:{name}"
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    made = torch.Generator(device).manual_seed(int.from_bytes(digest[:8], "little"))
    return NAMED.enrol(name, made)


def outside_other_scopes(change: Undo) -> bool:
    """Change the RNG states as `seed` would. True if a scope of the caller's will undo it."""
    if _scopes.are_all_elsewhere():
        _scopes.open[0].undo = change
        return False
    change()
    return bool(_scopes.open)


def _for_child() -> list[handover.Adoption]:
    return [] if CHOICES.seed is None else [partial(_adopt, CHOICES.seed)]


def _adopt(number: int) -> None:
    """For `generator` alone: children that were all reseeded would draw the same numbers."""
    CHOICES.seed = number


handover.hand_down(_for_child)


def _prepare(number: int, per_rank: bool) -> int:
    if CHOICES.listener:
        CHOICES.listener.about_to_set()
    return (number + rank_offset()) % _SEED_LIMIT if per_rank else number


def _seed(number: int, used: int) -> None:
    generators.seed_all(used)
    CHOICES.seed = number


def _borrow(number: int, used: int) -> Undo:
    restore, outer = generators.capture(), CHOICES.seed

    def undo() -> None:
        CHOICES.seed = outer
        restore()

    try:
        _seed(number, used)
    except BaseException:
        undo()
        raise
    return undo


def _announce(used: int, right: Right) -> None:
    PROVENANCE.seed_set(used, "all", right, calling_line())
    if CHOICES.listener:
        CHOICES.listener.seed_set(used, right)


def _checked(seed: SupportsIndex) -> int:
    if isinstance(seed, bool) or not isinstance(seed, SupportsIndex):
        raise TypeError(f"a seed must be a whole number, not {seed!r}")
    number = operator.index(seed)
    if not 0 <= number < _SEED_LIMIT:
        raise ValueError(f"a seed must be from 0 to 2**64 - 1, not {number}")
    return number

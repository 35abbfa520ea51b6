"""Finds a DataLoader's samplers, and tells which shuffles, without running any of their code."""

from itertools import islice
from types import FunctionType

from torch.utils import data

from torchguard.guard.attribution.live_objects import own_attributes
from torchguard.guard.attribution.reachable import names_in

_CHAIN_LIMIT = 16
_RANDOM_KINDS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_DRAWS = frozenset({"randperm", "shuffle", "permutation", "multinomial", "choice", "choices"})
_SEEDS = frozenset({"manual_seed", "seed", "Random", "RandomState", "default_rng"})


def samplers_of(loader: object) -> list[object]:
    """The one that gives the loader its indices, then those that it wraps."""
    fields = own_attributes(loader)
    batches = fields.get("batch_sampler")
    chain = [fields.get("sampler") if batches is None else batches]
    for sampler in islice(chain, _CHAIN_LIMIT):
        for name, held in own_attributes(sampler).items():
            is_named_so = "sampler" in str(name) and bool(own_attributes(held))
            is_sampler = is_named_so or data.Sampler in type(held).__mro__
            if is_sampler and not any(held is known for known in chain):
                chain.append(held)
    return chain


def shuffler_in(samplers: list[object]) -> object | None:
    """The innermost that is meant to give a random order. Another may be sorted on purpose."""
    return next(filter(_shuffles, reversed(samplers)), None)


def has_epochs(sampler: object) -> bool:
    return any("set_epoch" in vars(kind) for kind in type(sampler).__mro__)


def epochs_of(samplers: list[object]) -> list[int]:
    """What `set_epoch` has left in them."""
    return [
        value
        for sampler in filter(has_epochs, samplers)
        for name, value in own_attributes(sampler).items()
        if type(value) is int and str(name).strip("_") in ("epoch", "current_epoch")
    ]


def _shuffles(sampler: object) -> bool:
    kinds = type(sampler).__mro__
    for name, value in own_attributes(sampler).items():
        if value is False and ("shuffle" in str(name) or "random" in str(name)):
            return False
    if any(kind in kinds for kind in _RANDOM_KINDS):
        return True
    if next((kind for kind in kinds if "__iter__" in vars(kind)), None) is data.DistributedSampler:
        return bool(own_attributes(sampler).get("shuffle"))
    names = {
        name
        for kind in kinds
        for title, method in vars(kind).items()
        if type(method) is FunctionType and (title != "__init__" or has_epochs(sampler))
        for name in names_in(method.__code__)
    }
    if data.DistributedSampler in kinds and {"super", "__iter__"} <= names:
        return True
    return bool(names & _DRAWS) and (has_epochs(sampler) or bool(names & _SEEDS))

"""Watches `random_split` and DistributedSampler seeds: `missing-generator` and `rank-split`."""

from collections import Counter
from functools import partial
from types import FrameType

import torch

from torchguard.guard.attribution.live_objects import own_attributes
from torchguard.guard.judges.seeds import SeedJudge
from torchguard.guard.loaders.creation_sites import CreationSite, creation_at
from torchguard.guard.loaders.dataset_digest import sample_digest
from torchguard.guard.policy import Policy
from torchguard.model import record
from torchguard.model.findings import Place
from torchguard.model.rules import advice
from torchguard.torch_state.fingerprints import digest
from torchguard.torch_state.private import loaders as private
from torchguard.torch_state.ranks import peer_rank

_SPLITS_A_LINE = 16


class SplitJudge:
    def __init__(self, policy: Policy, seeds: SeedJudge) -> None:
        self._policy, self._seeds = policy, seeds
        self._seen: Counter[Place] = Counter()
        self._unranked: list[tuple[CreationSite, str, str, bool]] = []

    def split(self, frame: FrameType, generator: object, order: torch.Tensor) -> None:
        arguments = private.split_arguments(frame)
        made = creation_at(frame, "random_split")
        if arguments is None or made is None:
            return
        is_global = generator is None or generator is torch.default_generator
        if is_global and not self._seeds.cpu_is_seeded():
            words = partial(advice.missing_generator, made.name)
            made.report(self._policy, "missing-generator", words)
        self._seen[made.place] += 1
        if self._seen[made.place] > _SPLITS_A_LINE or made.waives(self._policy, "rank-split"):
            return
        dataset, sizes = arguments
        # Sums, since the order within a part does not matter.
        parts = [(p.sum().item(), p.square().sum().item()) for p in torch.split(order, sizes)]
        self._unranked.append((made, digest((sample_digest(dataset), sizes)), digest(parts), False))
        self.record_if_ranked()

    def sharded(self, made: CreationSite, sampler: object) -> None:
        """Each rank of a DistributedSampler takes its share of what must be one permutation."""
        fields = own_attributes(sampler)
        seed, replicas = fields.get("seed"), fields.get("num_replicas")
        is_shared = type(seed) is int and type(replicas) is int and replicas > 1
        if not (is_shared and fields.get("shuffle") is True) or peer_rank() is None:
            return
        self._seen[made.place] += 1
        if self._seen[made.place] <= _SPLITS_A_LINE and not made.waives(self._policy, "rank-split"):
            data = digest((sample_digest(fields.get("dataset")), replicas))
            self._unranked.append((made, data, digest(seed), True))
            self.record_if_ranked()

    def record_if_ranked(self) -> None:
        """A process may split its data before it joins its group, and only then gets a rank."""
        if self._unranked and peer_rank() is not None:
            splits, self._unranked = self._unranked, []
            for made, data, parts, sampler in splits:
                describe = partial(_describe, made, data, parts, sampler)
                self._policy.recorder.count(("split", made.place, data, parts), describe)


def _describe(made: CreationSite, data: str, parts: str, sampler: bool, id: int) -> record.Split:
    return {"event": "split", **made.located(id), "data": data, "parts": parts, "sampler": sampler}

"""Doctor's self-tests: the guard sees DataLoader workers and a missing ``set_epoch``."""

import random
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from .expectations import Probes, events, expect, expect_block, expect_finding


def probes() -> Probes:
    yield "a DistributedSampler without set_epoch is reported", _same_epoch
    yield "a generator that each worker copies is on record", _copied_generator
    yield "a write in a worker is blocked, and reaches the parent", _write_in_worker


def _same_epoch() -> None:
    numbers: Any = range(8)
    sampler: DistributedSampler[int] = DistributedSampler(numbers, num_replicas=2, rank=0)
    loader: DataLoader[int] = DataLoader(numbers, sampler=sampler)
    expect_finding("missing-set-epoch", lambda: [list(loader) for _ in range(2)])


class _Noisy(Dataset[float]):
    def __init__(self) -> None:
        # torch cannot send one of its own to a worker that is not forked.
        self.generator = random.Random(0)

    def __getitem__(self, index: int) -> float:
        return self.generator.random()


def _copied_generator() -> None:
    # `duplicate-stream` is worked out from these events when the record is read.
    list(DataLoader(_Noisy(), sampler=range(4), num_workers=2))
    states = {event["worker"]: event["state"] for event in events("stream") if event["held"]}
    expect(states.keys() == {0, 1}, "not every worker recorded its generator")
    expect(states[0] == states[1], "the record does not show that the RNG states are the same")


class _Writing(Dataset[int]):
    def __getitem__(self, index: int) -> int:
        torch.backends.cudnn.benchmark = True
        return index


def _write_in_worker() -> None:
    expect_block("unscoped-flag", lambda: list(DataLoader(_Writing(), sampler=[0], num_workers=1)))

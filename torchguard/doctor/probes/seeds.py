"""Doctor's self-tests: the guard catches seeding mistakes, and `seed` repeats its numbers."""

from importlib import import_module
from pathlib import Path

import torch
from torch.utils.data import RandomSampler

import torchguard

from .expectations import Probes, events, expect, expect_block, expect_finding


def probes() -> Probes:
    yield "seeding only CUDA is blocked", _partial_seed
    yield "shuffling without any seed is reported", _unseeded_shuffle
    yield "seeding on import is blocked", _seed_on_import
    yield "rewinding the global generator is reported", _rewind
    yield "a CUDA state that a queued seed will overwrite is reported", _lost_state
    yield "seed() and seeded() reproduce, on record", _reproduce


def _partial_seed() -> None:
    expect_block("partial-seed", lambda: torch.cuda.manual_seed(1))
    expect_block("partial-seed", lambda: torch.cuda.manual_seed_all(1))


def _unseeded_shuffle() -> None:
    expect_finding("missing-generator", lambda: list(RandomSampler(range(4))))


def _seed_on_import() -> None:
    Path("seeding_module.py").write_text("import torch\ntorch.manual_seed(2)\n")
    expect_block("import-side-effect", lambda: import_module("seeding_module"))
    expect(torch.initial_seed() != 2, "the blocked seed took effect")


def _rewind() -> None:
    def draw_twice() -> None:
        for _ in range(2):
            torch.manual_seed(3)
            torch.rand(1)

    expect_finding("global-reseed", draw_twice)


def _lost_state() -> None:
    torchguard.seed(4)
    # A seed and an offset of 0: a true state, should a later probe start CUDA.
    state = torch.zeros(16, dtype=torch.uint8)
    expect_finding("lost-rng-state", lambda: torch.cuda.set_rng_state(state))


def _reproduce() -> None:
    expect_seeding_reproduces("cpu")
    expect(any(event["seed"] == 5 for event in events("seed")), "the seed is not on record")


def expect_seeding_reproduces(device: str) -> None:
    def draw() -> list[float]:
        return torch.rand(8, device=device).tolist()

    torchguard.seed(5)
    first, second = draw(), draw()
    torchguard.seed(5)
    expect(draw() == first != second, "seed() does not repeat its numbers")
    with torchguard.seeded(5):
        expect(draw() == first, "seeded() gives other numbers than seed()")
    expect(draw() == second, "seeded() disturbed the generator around it")

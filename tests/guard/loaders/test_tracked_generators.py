"""Telling a draw from a new seed, without disturbing the generator."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchguard.guard.loaders.tracked_generators import GeneratorUse, track_held


def numpy_kind(bits):
    return (
        lambda seed: np.random.Generator(bits(seed)),
        lambda g, count: g.normal(size=count).tolist(),
        lambda g, seed: setattr(g.bit_generator, "state", bits(seed).state),
    )


KINDS = {
    "random": (random.Random, lambda g, n: [g.random() for _ in range(n)], random.Random.seed),
    "RandomState": (np.random.RandomState, lambda g, n: g.rand(n).tolist(), lambda g, s: g.seed(s)),
    "PCG64": numpy_kind(np.random.PCG64),
    "Philox": numpy_kind(np.random.Philox),
    "torch": (
        lambda seed: torch.Generator().manual_seed(seed),
        lambda g, count: torch.rand(count, generator=g).tolist(),
        torch.Generator.manual_seed,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(seed=st.integers(0, 2**31), counts=st.lists(st.integers(0, 5000), min_size=1, max_size=4))
def test_each_move_is_named(kind, seed, counts):
    make, draw, reseed = KINDS[kind]
    watched, twin = make(seed), make(seed)
    (stream,) = track_held({"dataset": [watched]}).values()
    stream.mark()
    for count in counts:
        assert draw(watched, count) == draw(twin, count)
        assert stream.use_since_mark() is (GeneratorUse.DRAWN if count else GeneratorUse.NONE)
    reseed(watched, seed + 1)
    draw(watched, counts[0])
    assert stream.use_since_mark() is GeneratorUse.RESEEDED

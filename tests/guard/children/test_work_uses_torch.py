"""Whether a child's work uses torch decides whether its lost switches are reported."""

import functools
import os

import pytest
import torch
import torch.multiprocessing as mp

from torchguard.guard.children.resets import leads_to_torch


def in_a_lambda():
    return lambda: torch.ones(1)


class Model(torch.nn.Identity):
    pass


class Job:
    @staticmethod
    def run():
        return in_a_lambda()


def only_starts_processes():
    return mp.Process(target=os.getpid)


@pytest.mark.parametrize(
    ("work", "uses_torch"),
    [
        (in_a_lambda, True),
        (functools.partial(len, [torch.ones(1)]), True),
        (functools.cache(in_a_lambda), True),
        (functools.singledispatch(in_a_lambda), True),
        (Model, True),
        (Job(), True),
        (only_starts_processes, False),
        (functools.partial(os.path.join, "torch"), False),
    ],
)
def test_work(work, uses_torch):
    assert leads_to_torch(work) is uses_torch

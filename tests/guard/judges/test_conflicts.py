"""`conflicting-flags`: only a state that lasts is warned about."""

import pytest

PRELUDE = """\
import torchguard.enforce
import torch, torchguard
from torch.backends import cudnn
def seed_everything(seed, tune=False):
    torch.manual_seed(seed)
    cudnn.deterministic = True
    cudnn.benchmark = tune{}
"""
MARK = "  # warned: conflicting-flags"
LASTING = {
    "one call": f"torchguard.set_flags(cudnn_benchmark=True, cudnn_deterministic=True){MARK}",
    "after a helper": f"seed_everything(1)\ntorchguard.set_flags(cudnn_benchmark=True){MARK}",
}
PASSING = """
torchguard.set_flags(cudnn_benchmark=True)
with torchguard.flags(cudnn_deterministic=True), cudnn.flags(True, True, deterministic=True):
    pass
seed_everything(1)
with torchguard.allow("conflicting-flags"):
    torchguard.set_flags(cudnn_benchmark=True)
"""


@pytest.mark.parametrize("name", LASTING)
def test_the_later_write_is_warned_about(forked, name):
    assert "[conflicting-flags]" in forked(PRELUDE.format("") + LASTING[name]).check().stderr


def test_a_helper_that_makes_both_writes_answers_itself(forked):
    forked(PRELUDE.format(MARK) + "seed_everything(1, tune=True)").check()


def test_a_state_that_passes_is_never_mentioned(forked):
    assert "conflicting" not in forked(PRELUDE.format("") + PASSING).check().stderr


def test_a_conflict_that_a_step_ran_under_stands(forked):
    steps = "\ntorch.optim.SGD([torch.ones(1)]).step()\ntorchguard.set_flags(cudnn_benchmark=False)"
    forked(PRELUDE.format("") + LASTING["one call"] + steps).check()

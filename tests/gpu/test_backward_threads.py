"""A device runs its backward passes in a thread of its own, and the API's scopes reach it."""

import inspect

import pytest

from tests.gpu.programs import program

IN_BACKWARD = """
import threading
from accelerator import DEVICE
from torch.utils.checkpoint import checkpoint

def in_hook(function):
    x = torch.ones(2, device=DEVICE, requires_grad=True)
    y = x * 2
    y.register_hook(lambda gradient: elsewhere(function))
    y.sum().backward()

def in_checkpoint(function):
    calls = []
    def layer(x):
        calls.append(elsewhere(function) if calls else None)
        return x.sin()
    x = torch.ones(2, device=DEVICE, requires_grad=True)
    checkpoint(layer, x, use_reentrant=False, preserve_rng_state=False).sum().backward()

def elsewhere(function):
    assert threading.get_ident() != threading.main_thread().ident
    function()
"""


@pytest.fixture(params=["in_hook", "in_checkpoint"])
def in_backward(request, on_accelerator):
    import torch

    if "copy_context" not in inspect.getsource(torch.autograd.graph):
        pytest.skip("this torch hands no context to its backward threads")
    start = f"{IN_BACKWARD}\nin_backward = {request.param}\n"
    return lambda body: on_accelerator(program(start + inspect.cleandoc(body)))


def test_allow_holds_there_and_ends_with_its_block(in_backward):
    outcome = in_backward("""
        def allowed():
            cudnn.benchmark = True

        def forbidden():
            with suppress(Violation):
                cudnn.enabled = False  # blocked: unscoped-flag

        with torchguard.allow("unscoped-flag"):
            in_backward(allowed)
        in_backward(forbidden)
        assert cudnn.benchmark and cudnn.enabled
    """)
    assert len(outcome.check().events("allowed")) == 1


def test_a_seed_there_stays_inside_seeded(in_backward):
    in_backward("""
        torchguard.seed(1)
        with torchguard.seeded(2), torchguard.allow("global-reseed"):
            in_backward(lambda: torchguard.seed(3))
            assert torch.initial_seed() == 3
        assert torch.initial_seed() == 1
    """).check()

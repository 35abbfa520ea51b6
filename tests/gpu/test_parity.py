"""`parity`, with sketches that are computed on the device."""

import shlex

import pytest

from tests.support.parity_runs import check_equivalent, parity, place_of_change

TRAINING = """
    import sys, torch
    from torch import nn
    from accelerator import DEVICE
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    is_split = "split" in sys.argv
    norm = nn.LayerNorm(48, eps=1e-6 if "epsilon" in sys.argv else 1e-5)
    model = nn.Sequential(nn.Linear(40, 48), norm, nn.Dropout(), nn.Linear(48, 2))
    if is_split:  # Its weights can then be paired only by their values.
        class Halves(nn.Module):
            def __init__(self, whole):
                super().__init__()
                self.weights = nn.ParameterList(whole.weight.detach().clone().chunk(2))
                self.bias = whole.bias
            def forward(self, x):
                return torch.cat([x @ weight.T for weight in self.weights], 1) + self.bias
        model[0] = Halves(model[0])
    optimizer = torch.optim.SGD(model.to(DEVICE).parameters(), lr=0.1)
    for batch in torch.linspace(0, 999, 4 * 8 * 40).sin().view(4, 8, 40).to(DEVICE):
        optimizer.zero_grad()
        for rows in batch.chunk(2 if is_split else 1):
            with torch.autocast("cuda", enabled=is_split and DEVICE == "cuda"):
                (model(rows).float().square().sum() / 8).backward()
        optimizer.step()
"""


@pytest.fixture
def against(project, accelerator):
    project.write({"main.py": TRAINING})
    old = shlex.join([accelerator.python, "main.py"])
    return lambda words: parity(project, old, f"{old} {words}", env=accelerator.env)


def test_split_weights_and_accumulation_are_equivalent(against):
    check_equivalent(against("split"))


def test_another_epsilon_is_found_at_its_module(against):
    assert place_of_change(against("split epsilon")) == (1, "forward", "1")

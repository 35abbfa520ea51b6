"""`repro` names the causes that are common on an accelerator, and their cures hold."""

import pytest

from tests.gpu.programs import marked

TRAINING = """
    torch.manual_seed(0)
    torch.use_deterministic_algorithms("cured" in sys.argv)
    model = torch.nn.Linear(64, 64).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    # Thousands of terms meet in each sum, and a large weight makes each last bit count.
    groups = torch.randint(4, (16384,)).to(DEVICE)
    weights = (torch.randn(16384, 64) * torch.randn(16384, 1).exp()).to(DEVICE)
    for step in range(3):
        {}
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
FORWARD = """rows = model(weights)
        sums = torch.zeros(4, 64, device=DEVICE).index_add(0, groups, rows)  # cause
        loss = sums.sin().sum()"""
BACKWARD = """rows = model(torch.randn(4, 64, device=DEVICE))
        picked = rows.index_select(0, groups)  # cause
        loss = (picked * weights).sum()"""
ATTENTION = """x = model(torch.randn(1, 1, 32, 64, device=DEVICE))
        # By name, so that no other kernel is chosen. It returns a seed that it has not written.
        y = torch.ops.aten._scaled_dot_product_efficient_attention(x, x, x, None, True)[0]
        picked = y[0, 0].index_select(0, groups)  # cause
        loss = (picked * weights).sum()"""


@pytest.mark.parametrize("name", ["forward", "backward", "attention"])
def test_atomic_adds_are_named(repro, name):
    step = {"forward": FORWARD, "backward": BACKWARD, "attention": ATTENTION}[name]
    first = marked(repro(TRAINING.format(step)), "operation")
    assert "aten.index_add" in first["message"]
    assert ("backward pass" in first["message"]) == (name != "forward")


def test_deterministic_algorithms_cure_them(repro):
    result = repro(TRAINING.format(ATTENTION), "cured")
    assert (result["verdict"], result["steps"]) == ("same", 3)


def test_an_unseeded_device_is_named(repro):
    result = repro("""
        torch.default_generator.manual_seed(0)
        model = torch.nn.Linear(16, 16).to(DEVICE)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        noise = torch.randn(4, 16, device=DEVICE)  # cause
        model(noise).sum().backward()
        optimizer.step()
    """)
    first = marked(result, "generator")
    assert "has not been seeded" in first["message"] and "torch.manual_seed" in first["fix"]

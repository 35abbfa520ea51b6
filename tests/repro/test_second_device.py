"""The programs of tests/gpu on the second device, and what only that can be made to do."""

import pytest

from tests.gpu.conftest import Accelerator, Machine, repro  # noqa: F401
from tests.gpu.programs import marked
from tests.gpu.test_autotuning import *  # noqa: F403
from tests.gpu.test_backward_threads import *  # noqa: F403
from tests.gpu.test_origins import *  # noqa: F403
from tests.gpu.test_parity import *  # noqa: F403
from tests.gpu.test_ranks import *  # noqa: F403

# ruff: noqa: F811

# It has no collectives, so the ranks use the CPU.
TOY = """
    import second_device
    DEVICE, BACKEND = "toy", "gloo"

    def device_of_rank(rank):
        return "cpu"
"""
STEP = """
        model = torch.nn.Linear(4, 4)
        model.load_state_dict({"weight": torch.ones(4, 4), "bias": torch.ones(4)})
        optimizer = torch.optim.SGD(model.to(DEVICE).parameters(), lr=1e-3)
        def step(x):
            model(x).square().sum().backward()
            optimizer.step()
"""


@pytest.fixture
def machine():
    return Machine([0, 0])


@pytest.fixture
def accelerator(preloaded, second_device):
    preloaded.write({"accelerator.py": TOY})
    return Accelerator("python", {}, patience=60)


@pytest.fixture
def on_accelerator(accelerator, forked):
    return forked


def test_a_hook_in_the_backward_pass_is_followed_line_by_line(repro):
    result = repro(f"""{STEP}
        import time
        def hook(gradient):
            scale = time.time() % 1  # cause
            return gradient * scale
        model.weight.register_hook(hook)
        step(torch.ones(2, 4, device=DEVICE))
    """)
    marked(result, "data")


def test_a_program_may_ask_for_the_backward_threads_again(repro):
    result = repro(f"""{STEP}
        torch.manual_seed(0)
        torch.autograd.set_multithreading_enabled(True)
        groups, weights = torch.randint(4, (512,)).to(DEVICE), torch.randn(512, 4).to(DEVICE)
        picked = model(weights[:4]).index_select(0, groups)  # cause
        (picked * weights).sum().backward()
        optimizer.step()
    """)
    marked(result, "operation")


@pytest.mark.parametrize(
    "seeding",
    [
        "torch.manual_seed(time.time_ns())  # cause\n        x = draw()",
        "torch.toy.manual_seed_all(time.time_ns())  # cause\n        x = draw()",
        "with torchguard.seeded(0):\n            draw()\n"
        "        x = torch.randn(2, 4, device='toy:1')  # cause",
    ],
    ids=["everything", "the device", "for a while"],
)
def test_a_generator_whose_seed_cannot_be_read_is_followed(repro, seeding):
    result = repro(f"""{STEP}
        import time, torchguard
        def draw():
            return torch.randn(2, 4, device="toy:1")
        {seeding}
        step(x.to("toy:0"))
    """)
    first = marked(result, "generator" if "seeded" in seeding else "data")
    assert ("has not been seeded" in first["message"]) == ("seeded" in seeding)


KERNEL = """
    import ctypes, os

    def add_(tensor, value=None):
        noise = int.from_bytes(os.urandom(3)) / 2**24
        ctypes.c_float.from_address(tensor.data_ptr()).value += noise if value is None else value

    def layer(x):
        add_(y := x * 2)
        return y + 1
"""


@pytest.mark.parametrize(
    ("body", "is_certain"),
    [
        ("kernels.add_(x)  # cause", False),
        ("x = kernels.layer(x)  # cause", False),
        ("shift = time.time() % 1  # cause\n        kernels.add_(x, shift)", True),
    ],
    ids=["called", "inside a library", "passing a difference on"],
)
def test_what_follows_a_kernel_that_writes_in_place_is_not_blamed(repro, project, body, is_certain):
    project.write({"site-packages/kernels.py": KERNEL})
    result = repro(
        f"""{STEP}
        sys.path.append("site-packages")
        import kernels, time
        x = torch.ones(2, 4, device=DEVICE)
        {body}
        step(x + 1)
    """,
        against=("env", ...),
    )  # With two commands no cures are tried, which would take long.
    first = result["first_difference"]
    assert (first["line"], first["certain"]) == (result["marked"], is_certain), first
    assert "equal inputs" not in first["message"]


def test_padding_that_is_kept_for_the_backward_pass_is_not_blamed(repro, project):
    padded = """
        import os, torch

        @torch.library.custom_op("padded::double", mutates_args=())
        def double(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            return x * 2, torch.tensor([2.0, *os.urandom(8)]).to(x.device)

        @torch.library.custom_op("padded::backward", mutates_args=())
        def backward(gradient: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
            return gradient * kept[0]

        double.register_autograd(
            lambda ctx, gradient, _: backward(gradient, *ctx.saved_tensors),
            setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output[1]),
        )
    """
    project.write({"site-packages/padded.py": padded})
    result = repro(f"""{STEP}
        sys.path.append("site-packages")
        import padded
        torch.manual_seed(0)
        groups, weights = torch.randint(4, (512,)).to(DEVICE), torch.randn(512, 4).to(DEVICE)
        rows = padded.double(model(weights[:4]))[0]
        picked = rows.index_select(0, groups)  # cause
        (picked * weights).sum().backward()
        optimizer.step()
    """)
    marked(result, "operation")


@pytest.mark.parametrize("wraps", [True, False])
def test_a_fingerprint_is_the_cpus_even_if_the_devices_integers_do_not_wrap(on_accelerator, wraps):
    outcome = on_accelerator(f"""
        import second_device, torch, toy_device
        from torchguard.torch_state.tensor_sums import TensorSum, fingerprints

        if not {wraps}:
            @toy_device.kernel("mul.Tensor")
            def saturating(a, b):
                exact = a.cpu().double() * torch.as_tensor(b).cpu().double()
                return exact.clamp(-2.0**62, 2.0**62).to(torch.result_type(a, b)).to(a.device)

        x = torch.randn(50, 50)
        here, there = fingerprints([TensorSum().add([each]) for each in (x, x.to("toy"))])
        assert here == there
    """)
    assert outcome.status == 0, outcome.stderr

"""`repro` and the tracer, on real kernels."""

import sys

import pytest

from torchguard.guard import TRACE_VARIABLE
from torchguard.repro.protocol.trace import Plan

TRAINING = """
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    torch.backends.cuda.matmul.allow_tf32 = "coarse" in sys.argv
    model = torch.nn.Linear(256, 256).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    model(torch.randn(512, 256, device="cuda")).square().mean().backward()
    optimizer.step()
"""


def test_tf32_on_against_off_is_a_setting(repro, machine):
    if machine.generations[0] < 8:
        pytest.skip("this device has no TF32")
    result = repro(TRAINING, against=(..., "coarse"))
    assert (result["verdict"], result["first_difference"]["kind"]) == ("different", "setting")
    values = {each["what"]: (each["a"], each["b"]) for each in result["differences"]}
    assert values["cuda_matmul_allow_tf32"] == (False, True), values


def test_a_step_takes_one_transfer_and_a_capture_takes_none(project, device_environment):
    main = """
        import warnings, torch
        import torchguard.enforce
        model = torch.nn.Linear(64, 64).cuda()
        optimizer, batch = torch.optim.SGD(model.parameters()), torch.ones(8, 64, device="cuda")
        def step():
            optimizer.zero_grad()
            for _ in range(2):
                model(batch).mean().backward()
            optimizer.step()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(20):  # Beyond the steps during which the guard itself looks.
                step()
            torch.cuda.set_sync_debug_mode("warn")
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                for _ in range(5):
                    step()
            torch.cuda.set_sync_debug_mode("default")
        print(sum("called a synchronizing" in str(warning.message) for warning in caught))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            step()
        graph.replay()
        torch.cuda.synchronize()
    """
    env = {**device_environment, TRACE_VARIABLE: Plan().to_text()}
    done = project.write({"main.py": main}).run(sys.executable, "main.py", env=env)
    assert done.returncode == 0 and "internal error" not in done.stderr, done.stderr
    [trace] = project.root.glob(".torchguard/*/*.trace")
    assert (done.stdout, trace.read_text().count('"gradients"')) == ("5\n", 25)


def test_a_fingerprint_is_the_same_on_the_gpu(on_device):
    outcome = on_device("""
        import math, torch
        from torchguard.torch_state.tensor_sums import TensorSum, fingerprints
        x = torch.randn(2100, 2100)
        types = (torch.float64, torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.complex64)
        here = [x, x[:9].t(), x > 0, *(x[:70].to(dtype) for dtype in types)]
        there = [tensor.cuda() for tensor in here]
        groups = (here, there, here[:3] + there[3:])
        first, *others = fingerprints([TensorSum("sums").add(group) for group in groups])
        for other in others:
            print(other["digest"] == first["digest"])
            print(math.dist(other["sketch"], first["sketch"]) < 1)
    """)
    assert outcome.stdout.split() == ["True"] * 4, outcome.stderr

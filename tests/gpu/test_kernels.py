"""The guard's verdicts, as the kernels show them."""

import pytest

from tests.gpu.programs import program
from tests.support.installed_torch import needs_fp32_precision

MATMUL = ("torch.matmul", (512, 512), (512, 512))
# Enough channels for cuDNN to choose tensor cores.
CONVOLUTION = ("torch.nn.functional.conv2d", (32, 128, 34, 34), (128, 128, 3, 3))
B = "torch.backends"

# The operation, the write, the same through the API, and whether it turns TF32 on.
TF32_WRITES = {
    "matmul": (MATMUL, f"{B}.cuda.matmul.allow_tf32 = True", "cuda_matmul_allow_tf32=True", True),
    "matmul-function": (
        MATMUL,
        'torch.set_float32_matmul_precision("high")',
        'float32_matmul_precision="high"',
        True,
    ),
    "matmul-cell": (
        MATMUL,
        f'{B}.cuda.matmul.fp32_precision = "tf32"',
        'cuda_matmul_fp32_precision="tf32"',
        True,
    ),
    "convolution": (CONVOLUTION, "cudnn.allow_tf32 = False", "cudnn_allow_tf32=False", False),
    "convolution-cell": (
        CONVOLUTION,
        'cudnn.conv.fp32_precision = "ieee"',
        'cudnn_conv_fp32_precision="ieee"',
        False,
    ),
}


@pytest.fixture
def tf32_devices(machine):
    devices = [f"cuda:{i}" for i, generation in enumerate(machine.generations) if generation >= 8]
    return devices or pytest.skip("no device has TF32")


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=needs_fp32_precision) if "-cell" in c else c for c in TF32_WRITES],
)
def test_a_blocked_tf32_write_changes_no_result_and_an_allowed_one_does(
    on_device, tf32_devices, case
):
    (operation, *shapes), write, keyword, turns_on = TF32_WRITES[case]
    main = program(f"""
        torchguard.seed(0)
        inputs = [[torch.randn(shape, device=d) for shape in {shapes}] for d in {tf32_devices}]

        def results():
            return [{operation}(left, right) for left, right in inputs]

        def are_as(expected):
            return {{torch.equal(*pair) for pair in zip(results(), expected)}}

        before = results()
        assert are_as(before) == {{True}}, "the kernel does not repeat itself"
        with suppress(Violation):
            {write}  # blocked: unscoped-flag
        assert are_as(before) == {{True}}, "a blocked write changed the result"
        with torchguard.flags({keyword}):
            assert are_as(before) == {{False}}, "the switch does not reach the kernel"
            inside = results()
        assert are_as(before) == {{True}}, "flags() did not restore the result"
        with torchguard.allow("unscoped-flag"):
            {write}
        assert are_as(inside) == {{True}}, "an allowed write did not act as flags() does"

        for (left, right), *pair in zip(inputs, before, inside):
            exact = {operation}(left.double(), right.double())
            errors = [(result - exact).abs().mean().item() for result in pair]
            assert (errors[1] > errors[0]) is {turns_on}, errors
    """)
    on_device(main).check()


def test_flags_without_enabled_would_have_left_the_back_end(on_device, machine):
    name = machine.convolution_backend
    main = program(f"""
        backend = torch.backends.{name}
        image = torch.ones(4, 8, 16, 16, device="cuda:0")
        weight = torch.ones(8, 8, 3, 3, device="cuda:0")

        def uses_backend():
            with torch.autograd.profiler.profile() as profile:
                torch.nn.functional.conv2d(image, weight)
            names = {{event.name for event in profile.function_events}}
            assert "aten::convolution" in names, names
            return "aten::{name}_convolution" in names

        assert uses_backend()
        with suppress(Violation):
            with backend.flags(deterministic=True):  # blocked: flags-disables-backend
                raise AssertionError("the block ran")
        assert uses_backend()
        with torchguard.allow("flags-disables-backend", "flags-resets-others"):
            with backend.flags(deterministic=True):
                assert not uses_backend()
        with backend.flags(enabled=True, deterministic=True):
            assert uses_backend()
        with torchguard.flags({name}_deterministic=True):
            assert uses_backend()
    """)
    on_device(main).check()


def test_a_graph_replays_from_the_seed(on_device):
    main = program("""
        torchguard.seed(1)
        torch.rand(8, device="cuda:0")  # Loads the kernel, which a capture may not do.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            noise = torch.rand(8, device="cuda:0")

        def replay():
            graph.replay()
            return noise.tolist()

        torchguard.seed(7)
        first, second = replay(), replay()
        assert first != second
        torchguard.seed(7)
        assert replay() == first
        with torchguard.seeded(7):
            assert replay() == first
        assert replay() == second
    """)
    on_device(main).check()


def test_the_guard_judges_during_a_capture_without_breaking_it(on_device, tf32_devices):
    main = program(f"""
        torchguard.seed(0)
        torch.cuda.set_device("{tf32_devices[0]}")
        matrix = torch.randn(512, 512, device="{tf32_devices[0]}")

        def products():
            plain = torch.matmul(matrix, matrix)
            with torchguard.flags(cuda_matmul_allow_tf32=True):
                return plain, torch.matmul(matrix, matrix)

        # cuBLAS must have set itself up on the stream before the capture.
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            products()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            with suppress(Violation):
                torch.backends.cuda.matmul.allow_tf32 = True  # blocked: unscoped-flag
            captured = products()
        matrix.normal_()
        graph.replay()
        exact = torch.matmul(matrix.double(), matrix.double())
        plain, coarse = ((result - exact).abs().mean().item() for result in captured)
        assert 10 * plain < coarse < 0.1, (plain, coarse)
    """)
    on_device(main).check()


def test_a_capture_is_asked_for_no_random_state(on_device):
    main = program("""
        import random

        torchguard.seed(1)
        saved, expected = torchguard.rng_state(), draws()
        torchguard.load_rng_state(saved)
        python = random.getstate()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            torch.ones(1, device="cuda:0")
            torchguard.state()
            torchguard.generator("noise")
            torch.nn.Linear(2, 2)
            with torch.random.fork_rng(devices=[]), torchguard.flags(cudnn_benchmark=True):
                torch.rand(1)
            load = lambda: torchguard.load_rng_state(saved)
            for refused in (torchguard.seeded(2).__enter__, torchguard.rng_state, load):
                try:
                    refused()
                except RuntimeError as error:
                    print(error)
        assert random.getstate() == python and draws() == expected
    """)
    assert on_device(main).check().stdout.count("while a CUDA graph is being captured") == 3

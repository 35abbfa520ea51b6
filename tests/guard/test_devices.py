"""The programs of tests/gpu, on stand-in devices. They prove logic, and nothing about kernels."""

import json
from pathlib import Path

import pytest
import torch

from tests.gpu.conftest import Machine
from tests.gpu.programs import program
from tests.gpu.test_kernels import *  # noqa: F403
from tests.gpu.test_processes import *  # noqa: F403
from tests.gpu.test_streams import *  # noqa: F403
from tests.support.programs import WARN, enforced
from torchguard.guard import TRACE_VARIABLE
from torchguard.repro.protocol.trace import Plan

pytestmark = pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs a CPU build")


@pytest.fixture
def machine():
    # On a CPU, oneDNN plays cuDNN's part for real.
    return Machine([9, 9], convolution_backend="mkldnn")


@pytest.fixture
def on_device(forked):
    stand_in = {
        "stand_in_cuda.py": (Path(__file__).parents[1] / "support/stand_in_cuda.py").read_text()
    }
    return lambda main, env=None: forked(f"import stand_in_cuda\n{main}", stand_in, env)


def test_the_stand_in_refuses_what_torch_does_and_a_refused_seed_changes_nothing(on_device):
    main = program("""
        import random
        from stand_in_cuda import driver

        def is_refused(call):
            try:
                call()
            except RuntimeError:
                return True
            return False

        torchguard.seed(1)
        torch.cuda.init()
        gpu, python = torch.cuda.default_generators[0], random.getstate()
        calls = gpu.get_offset, lambda: torchguard.seed(2), gpu.initial_seed, gpu.get_state
        driver.capture = torch.cuda.CUDAGraph()
        for driver.release, refused in (((2, 9), 4), ((2, 10), 2)):
            assert sum(map(is_refused, calls)) == refused
        driver.capture = None
        assert random.getstate() == python and torch.initial_seed() == gpu.initial_seed() == 1
    """)
    on_device(main).check()


def test_default_seeds_do_not_pass_for_chosen_ones(on_device):
    main = program("""
        import sys
        from unittest import mock
        from torchguard.torch_state import generators

        with mock.patch("secrets.randbits", return_value=2**43):
            torch.cuda.init()
        clock = generators._LOADED_AT - 1
        with mock.patch.object(generators, "_CHOSEN_SEED_RANGE", 2**62):
            assert generators.looks_chosen(clock)
            with mock.patch.object(sys, "platform", "win32"):
                assert not generators.looks_chosen(clock) and generators.looks_chosen(2**32 - 1)
        torch.default_generator.manual_seed(2**40)
        assert generators.looks_chosen(2**40 + 1, "cuda:1")
    """)
    assert [seed["devices"] for seed in on_device(main).check().events("seed")] == ["cpu"]


CUSTOM_DEVICE = """
import types
custom = types.ModuleType("custom")
own = torch.Generator().manual_seed(11)
vars(custom).update(
    device_count=lambda: 1,
    is_available=lambda: True,
    _is_in_bad_fork=lambda: False,
    manual_seed_all=lambda seed: own.manual_seed(seed),
    get_rng_state=lambda index=0: own.get_state(),
    set_rng_state=lambda state, index=0: own.set_state(state),
)
torch.utils.rename_privateuse1_backend("foo")
torch._register_device_module("foo", custom)
"""


def test_seeding_only_another_kind_of_device_warns(forked):
    main = enforced(f"""{CUSTOM_DEVICE}
def apple():
    torch.mps.manual_seed(1)  # warned: partial-seed

def intel():
    torch.xpu.manual_seed_all(seed=2)  # warned: partial-seed
    torch.xpu.random.manual_seed(3)  # warned: partial-seed

def vendor():
    torch.foo.manual_seed_all(4)  # warned: partial-seed
    assert own.initial_seed() == 4

def borrow():
    state = torch.foo.get_rng_state()
    torch.foo.manual_seed_all(5)
    torch.foo.set_rng_state(state)

def complete():
    torch.mps.manual_seed(6)
    torch.manual_seed(6)

for function in (apple, intel, vendor, borrow, complete):
    function()
""")
    outcome = forked(main).check()
    assert "torch.mps.manual_seed leaves the CPU unseeded" in outcome.stderr
    devices = [seed["devices"] for seed in outcome.events("seed")]
    assert devices == ["mps", "xpu", "xpu:current", "foo", "foo", "mps", "all"]


def test_seeded_restores_a_custom_device_and_is_all_or_nothing(forked):
    main = enforced(f"""{CUSTOM_DEVICE}
import random, numpy
from unittest import mock
from torchguard.model.pytorch.values import checked_values

def streams():
    return own.initial_seed(), random.getstate(), numpy.random.get_state()[1].tolist()

before = streams(), torch.initial_seed()
with torchguard.seeded(1):
    assert own.initial_seed() == 1
assert (streams(), torch.initial_seed()) == before
for broken in ("get_rng_state", "manual_seed_all", "set_rng_state"):
    with mock.patch.object(custom, broken, side_effect=OSError) as call:
        with suppress(OSError), torchguard.seeded(11):
            pass
    assert call.called and (streams(), torch.initial_seed()) == before, broken

with mock.patch.multiple(torch.mps, _is_in_bad_fork=lambda: True, device_count=None):
    with torchguard.seeded(1):
        torchguard.rng_state()
assert list(checked_values({{"default_device": 0}}).values()) == ["foo:0"]
""")
    forked(main).check()


def test_on_rocm_a_preferred_library_is_put_back_before_the_device_starts(forked):
    main = enforced("""
        torch.version.hip = "7.0"
        library = torch.backends.cuda.preferred_blas_library
        torch._C._get_blas_preferred_backend = lambda: asked.append(True) or held[0]
        torch._C._set_blas_preferred_backend = lambda value: held.insert(0, value)
        held, asked = [torch._C._BlasBackend.Cublas], []
        torchguard.state()
        assert not asked
        with torchguard.flags(preferred_blas_library="cublaslt"):
            assert library().name == "Cublaslt"
        assert library().name == "Cublas"
    """)
    forked(main).check()


def test_a_write_to_a_variable_that_was_read_is_not_told_as_if_it_held(on_device):
    main = program("""
        import os

        late = ["PYTHONHASHSEED", "TORCH_BLAS_PREFER_CUBLASLT", "CUDA_VISIBLE_DEVICES"]
        os.environ.update(CUDA_VISIBLE_DEVICES="0,1", CUBLAS_WORKSPACE_CONFIG=":16:8")
        torch.cuda.init()
        before = torchguard.state()["environment"]
        os.environ.update(dict.fromkeys(late, "12345"))
        del os.environ["ONEDNN_DEFAULT_FPMATH_MODE"]
        assert torchguard.state()["environment"] == before
    """)
    [state] = on_device(main, {"ONEDNN_DEFAULT_FPMATH_MODE": "STRICT"}).check().events("state")
    told = {"CUDA_VISIBLE_DEVICES": "0,1", "CUBLAS_WORKSPACE_CONFIG": ":16:8"}
    assert (told | {"ONEDNN_DEFAULT_FPMATH_MODE": "STRICT"}).items() <= state["environment"].items()


def test_the_tracer_and_the_close_watch_follow_a_gpu_and_leave_a_capture_alone(on_device):
    main = program("""
        torchguard.seed(1)
        torch.cuda.init()
        gpu, model = torch.cuda.default_generators[0], torch.nn.Linear(2, 2)
        model(torch.rand(2, device="cuda"))
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            held = gpu
            model(torch.rand(2, generator=held))
        model(torch.rand(2, device="cuda"))
        torch.rand(2, device="cuda")
    """)
    outcome = on_device(main, {TRACE_VARIABLE: Plan(detail=2).to_text()}).check()
    [trace] = outcome.root.glob(".torchguard/*/*.trace")
    events = map(json.loads, trace.read_text().splitlines())
    # A pass is written when the next begins, so the first one during the capture.
    captured, second, last = (e["generators"].get("cuda:0") for e in events if e["event"] == "step")
    assert captured is None and len({second, last, None}) == 3
    [watch] = outcome.root.glob(".torchguard/*/*.watch")
    assert "aten.rand" in watch.read_text()


@pytest.mark.parametrize(
    ("seeding", "kind"),
    [
        ("pass", "start"),
        ("torch.default_generator.manual_seed(1)", "start"),
        ("torch.manual_seed(1)", "seed"),
        ("torch.cuda.manual_seed(2**50)", "seed"),
        ("torch.cuda.init(); torch.cuda.seed()", "seed"),
    ],
)
def test_the_close_watch_takes_cudas_start_for_no_seed(on_device, seeding, kind):
    main = program(f"""
        from unittest import mock
        from torchguard.repro.record.watch.generators import GeneratorWatch

        {seeding}
        torch.cuda.init()
        log, variables = mock.Mock(), mock.Mock(changer=lambda generator: None)
        GeneratorWatch(log, variables, None).before_operation(None, torch.device("cuda"))
        print(*log.add.call_args.args[:2])
    """)
    outcome = on_device(main, WARN)
    assert outcome.stdout == f"{kind} the GPU's global generator\n", outcome.stderr


def test_the_generators_of_other_devices_are_read_once_they_have_started(forked):
    main = enforced("""
        from unittest import mock
        from torchguard.torch_state.generators import checksums

        apple, intel = torch.Generator(), torch.Generator()
        vars(torch.mps).update(device_count=lambda: 1, _get_default_mps_generator=lambda: apple)
        torch.xpu.default_generators = (intel,)
        assert "xpu:0" not in checksums()
        with mock.patch("torch.xpu.is_initialized", return_value=True):
            for name, generator in ("mps:0", apple), ("xpu:0", intel):
                before = checksums()
                torch.rand(1, generator=generator)
                assert [key for key, now in checksums().items() if now != before[key]] == [name]
    """)
    forked(main).check()


def test_under_mig_saving_the_state_leaves_the_driver_asleep(on_device):
    main = program("""
        from stand_in_cuda import driver

        torch.cuda._device_count_nvml = lambda: -1  # As for any name that begins with "MIG-".
        torchguard.seed(1)
        saved = torchguard.rng_state()
        torchguard.load_rng_state(saved)
        assert saved["streams"]["devices"] == {"cuda": [1]} and not driver.awake
    """)
    on_device(main, {"CUDA_VISIBLE_DEVICES": "MIG-0123"}).check()

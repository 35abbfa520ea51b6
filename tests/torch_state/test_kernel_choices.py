"""The compiler's settings, and the others that choose kernels without being switches."""

import json

import pytest
import torch

from tests.support.programs import enforced
from torchguard.records.states import read_state
from torchguard.repro.compare.settings import _side_by_side

pytestmark = pytest.mark.skipif(torch.__version__ < "2.11", reason="older ones lack some settings")


def test_they_are_told_without_an_import_and_the_compiler_follows_every_thread(forked):
    main = enforced("""
        import importlib, json, os, sys, types
        from concurrent.futures import ThreadPoolExecutor

        def elsewhere(function):
            return ThreadPoolExecutor().submit(function).result()

        print(json.dumps(torchguard.state()))
        with torchguard.flags(deterministic_algorithms=True):
            pass
        os.environ["TORCHINDUCTOR_DETERMINISTIC"] = "1"
        with torchguard.flags(deterministic_algorithms=False):
            assert "torch._inductor.config" not in sys.modules
            config = elsewhere(lambda: importlib.import_module("torch._inductor.config"))
            assert not config.deterministic and not elsewhere(lambda: config.deterministic)
        assert config.deterministic and elsewhere(lambda: config.deterministic)

        os.environ["TORCHINDUCTOR_MAX_AUTOTUNE"] = "1"
        config.fallback_random = config.emulate_precision_casts = True
        attention = torch.nn.attention
        attention.register_flash_attention_impl("mine", register_fn=types.SimpleNamespace)
        attention.activate_flash_attention_impl("mine")
        torch._C._cuda_tunableop_is_enabled = lambda: True
        sys.modules["torchguard.torch_state.state"].cuda_has_started = lambda: True
        if hasattr(torch.backends, "python_native"):
            torch.backends.python_native.disable_operations("bmm")
    """)
    outcome = forked(main).check()
    first, [last] = json.loads(outcome.stdout), outcome.events("state")
    differences = _side_by_side(read_state(first), read_state(last))
    found = {each.what: each.b for each in differences if each.a != each.b}
    found.pop("cudnn version", None)
    has_overrides = hasattr(torch.backends, "python_native")
    assert found == {
        "TORCHINDUCTOR_DETERMINISTIC": "1",
        "inductor.deterministic": "True",
        "inductor.fallback_random": "True",
        "inductor.emulate_precision_casts": "True",
        "flash_attention_impl": "mine",
        "cuda.tunable": "True",
        **({"python_native.disabled": "bmm"} if has_overrides else {}),
    }

"""The catalogue against the installed torch."""

import importlib
import inspect
import pkgutil
import re

import pytest
import torch

from tests.support.installed_torch import HAS_FP32_PRECISION
from tests.support.programs import enforced
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, BY_ATTRIBUTE, BY_SETTER, SWITCHES
from torchguard.torch_state import access, private

NO_RESULT = "changes speed, memory or messages, and no result"
NO_PUBLIC_WRITE = "has no public setter"
PER_THREAD = "belongs to one thread, and has a scope of its own"
NO_SETTING = "changes an object or the process, and is no setting"

# Patterns for what looks like a setting and is no switch, each with the reason.
EXCLUDED = {
    r"torch\.backends\.quantized\.supported_engines|torch\.backends\.xnnpack\.enabled": "read-only",
    r"torch\.backends\.python_native\..*": "chooses among overrides; state() tells of it",
    r"torch\.backends\.cuda\.\w*workspace_size": NO_RESULT,
    r"torch\.backends\.cuda\.matmul\.\w+_split_k": "a read-only half of a listed switch",
    r"torch\.set_(num_threads|num_interop_threads)|_C\.set_num_\w+": "thread counts are no switch",
    r"torch\.set_(autocast\w+|grad_enabled|flush_denormal)": PER_THREAD,
    r"_C\._?set_(autocast\w+|\w*grad_enabled|flush_denormal|multithreading_enabled)": PER_THREAD,
    r"_C\._set_(view_replay_enabled|dispatch_mode|tracing_state|only_lift_cpu_tensors)": PER_THREAD,
    r"_C\._set_(\w*torch_function\w*|meta_in_tls\w+|graph_exec\w+|dtensor_\w+)": PER_THREAD,
    r"torch\.set_(printoptions|warn_always)|_C\._set_(warn\w+|\w+_warn|print_\w+)": NO_RESULT,
    r"_C\._set_(should_use_format\w+|cached_tensors_enabled|default_mobile\w+)": NO_RESULT,
    r"_C\._set_(check_sparse_tensor_invariants|throw_on_\w+)": "only adds checks",
    r"torch\.set_rng_state": "a random stream, which the seed rules cover",
    r"_C\._setenv|(_C|torch)\.set_vital": NO_SETTING,
    r"_C\._set_(conj|neg|tensor_metadata|value_trace|thread_name|worker_\w+)": NO_SETTING,
    r"_C\._(set_generator_metaclass|cuda_set\w*(Device|Stream|memory|sync|alloc)\w*)": NO_SETTING,
    r"_C\._cuda_set\w*(Workspace|Memory|Allocator|Checkpoint|Recording)\w*": NO_RESULT,
    r"_C\._set_(autograd_fallback_mode|cpu_allow_fp16\w+|sm_carveout\w+)": NO_PUBLIC_WRITE,
    r"_C\._set_(grad_layout\w+|override_stale\w+|storage_\w+)": NO_PUBLIC_WRITE,
    r"_C\._set_sdp_(priority_order|use_overrideable|use_fa3)": "set only through torch's contexts",
}


def backend_modules():
    yield torch.backends
    for found in pkgutil.iter_modules(torch.backends.__path__):
        if not found.name.startswith("_") and found.name != "xeon":
            yield importlib.import_module(f"torch.backends.{found.name}")
    yield cudnn_rnn()


def cudnn_rnn():
    """A module, or in some releases an object in its place."""
    rnn = getattr(torch.backends.cudnn, "rnn", None)
    return rnn or importlib.import_module("torch.backends.cudnn.rnn")


def settings_of_torch():
    for module in backend_modules():
        prefix = getattr(module, "__name__", "torch.backends.cudnn.rnn")
        for name, member in vars(type(module)).items():
            if hasattr(type(member), "__set__") and not name.startswith("_"):
                yield f"{prefix}.{name}"
            elif type(member).__name__ == "_FP32Precision":
                yield f"{prefix}.{name}.fp32_precision"
        for name, member in vars(private.namespace(module)).items():
            is_setter = re.match(r"(set|enable|allow|preferred)_|\w+_size$", name)
            if is_setter and inspect.isfunction(member) and name != "set_flags":
                yield f"{prefix}.{name}"
    matmul = inspect.getsource(type(torch.backends.cuda.matmul))
    for name in re.findall(r'name == "(\w+)"', matmul):
        yield f"torch.backends.cuda.matmul.{name}"
    yield from (f"torch.{name}" for name in dir(torch) if name.startswith(("set_", "use_")))
    yield from (f"_C.{name}" for name in dir(torch._C) if re.match(r"(_cuda)?_?set", name))


def test_every_setting_of_torch_is_listed_or_excluded_with_a_reason():
    natives = {f"_C.{switch.native}" for switch in SWITCHES.values()}
    listed = {*BY_ATTRIBUTE, *BY_SETTER, *natives, private.NATIVE_TENSOR_TYPE[len("torch.") :]}
    found = set(settings_of_torch())
    assert len(found & listed) > len(SWITCHES)
    assert [
        n for n in sorted(found - listed) if not any(re.fullmatch(p, n) for p in EXCLUDED)
    ] == []


def test_only_switches_newer_than_the_oldest_torch_may_be_absent():
    added = {"cudnn_depthwise_kernel": "2.13", "cuda_matmul_prefer_cublaslt_grouped_gemm": "2.14"}
    added |= {switch.name: "2.9" for switch in SWITCHES.values() if switch.cell}
    added |= {"miopen_immediate": "2.9", "preferred_rocm_fa_library": "2.7"}
    added |= {"cuda_matmul_allow_fp16_accumulation": "2.7", "mkldnn_allow_tf32": "2.7"}
    absent = {switch.name for switch in SWITCHES.values() if not access.exists(switch)}
    assert absent <= {name for name, release in added.items() if torch.__version__ < release}


@pytest.mark.parametrize("backend", BACKEND_FLAGS)
def test_parameters_of_flags_are_torchs(backend):
    present = [name for name, switch in BACKEND_FLAGS[backend].items() if access.exists(switch)]
    if not present:
        pytest.skip(f"this torch has no switch for {backend}.flags")
    assert list(inspect.signature(private.lookup(f"{backend}.flags")).parameters) == present


def test_private_relays_exist():
    importlib.import_module("torch._dynamo")
    private.split_manual_seed()
    for name in private.RELAYS:
        if not HAS_FP32_PRECISION and re.search("FP32Precision|fp32_precision", name):
            continue
        outer, _, inner = name.partition(".<locals>.")
        if "rnn.ContextProp" in name and not hasattr(cudnn_rnn(), "ContextProp"):
            continue
        found = private.lookup(outer)
        assert not inner or f"def {inner}(" in inspect.getsource(found), name


def test_defaults_and_freezability_are_torchs(forked):
    outcome = forked("""
        import torch
        from torchguard.model.pytorch.catalogue import SWITCHES
        from torchguard.torch_state import access

        live = [s for s in SWITCHES.values() if access.exists(s) and not access.is_inert(s)]
        for switch in live:
            assert switch.default in (None, access.read(switch)), switch.name
        torch.backends.disable_global_flags()
        for switch in filter(lambda s: s.attribute, live):
            try:
                setattr(*access.holder(switch), access.read(switch))
                refused = False
            except RuntimeError:
                refused = True
            assert refused == switch.freezable, switch.name
    """)
    assert outcome.status == 0, outcome.stderr


def test_every_switch_is_blocked_unchanged_and_its_advice_works(forked):
    outcome = forked(
        enforced("""
        import re
        from torchguard.model.pytorch.catalogue import SWITCHES
        from torchguard.torch_state import access

        def everything():
            return {name: access.read(switch) for name, switch in SWITCHES.items()}

        def write(switch, value):
            holder, name = access.holder(switch)
            if switch.attribute:
                setattr(holder, name, value)  # blocked: unscoped-flag
            else:
                getattr(holder, name)(eval(switch.as_code(value)))  # blocked: unscoped-flag

        # What needs a package or hardware to be set at all.
        refusable = {"opt_einsum_enabled", *(n for n in SWITCHES if n.startswith("preferred_"))}
        start = everything()
        for switch in SWITCHES.values():
            if not access.exists(switch) or access.is_inert(switch):
                continue
            options = {"count": [3], "device": ["meta"]}.get(switch.kind, switch.choices)
            value = next(v for v in options if v not in (start[switch.name], "none", "default"))
            try:
                write(switch, value)
            except Violation as violation:
                line = re.search(r"torchguard.set_flags\\(.*\\)", str(violation))[0]
            else:
                raise AssertionError(f"{switch.name} was not blocked")
            assert everything() == start, switch.name
            if switch.name not in refusable:
                with eval(line.replace("set_flags", "flags")):
                    assert access.read(switch) == value, switch.name
            assert everything() == start, switch.name
        """)
    )
    outcome.check()
    live = [s for s in SWITCHES.values() if access.exists(s) and not access.is_inert(s)]
    assert sum(finding.occurrence.count for finding in outcome.findings) == len(live)

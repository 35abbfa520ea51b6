"""The dotted names of torch's functions that seed, restore RNG state, set modes or freeze flags."""

from torchguard.model.pytorch.catalogue import SWITCHES, B

GLOBAL_SEEDERS = frozenset({"torch.manual_seed", "torch.random.manual_seed"})
"""Seed the CPU and every device."""

CUDA_SEEDERS = frozenset(
    f"{module}.{function}"
    for module in ("torch.cuda", "torch.cuda.random")
    for function in ("manual_seed", "manual_seed_all")
)

DEVICE_MODULES = {
    "cuda": ("torch.cuda.random", "torch.cuda"),
    "xpu": ("torch.xpu.random", "torch.xpu"),
    "mtia": ("torch.mtia",),
    "mps": ("torch.mps",),
}
"""By kind of device, where its random functions are found, their home first."""


def _by_device(*functions: str) -> dict[str, str]:
    return {
        f"{module}.{function}": kind
        for kind, modules in DEVICE_MODULES.items()
        for module in modules
        for function in functions
    }


DEVICE_SEEDERS = _by_device("manual_seed", "manual_seed_all")
DEVICE_RESTORERS = _by_device("set_rng_state", "set_rng_state_all")

API_LOAD = "torchguard.load_rng_state"
RNG_STATE_SETTERS = frozenset({"torch.set_rng_state", "torch.random.set_rng_state", API_LOAD})

RNG_SCOPES = frozenset({"torch.random.fork_rng", "torchguard.seeded"})
"""Contexts that restore the global RNG state."""

_SDP = ("flash_sdp", "math_sdp", "mem_efficient_sdp", "cudnn_sdp")
SWITCH_SCOPES = {
    "torch.nn.attention.sdpa_kernel": _SDP,
    f"{B}.cuda.sdp_kernel": _SDP,
    "torch.autograd.detect_anomaly": ("detect_anomaly",),
    "torch.autograd.set_detect_anomaly": ("detect_anomaly",),
    "torch.autograd.anomaly_mode.detect_anomaly": ("detect_anomaly",),
    "torch.autograd.anomaly_mode.set_detect_anomaly": ("detect_anomaly",),
}
"""Contexts, other than the `flags` family, and the switches that they put back."""

FREEZE = f"{B}.disable_global_flags"
FREEZING_MODULE = "torch.testing._internal.common_utils"

_FREEZING_MODULES = """
    autocast_test_lists autograd_function_db common_cuda common_device_type common_distributed
    common_fsdp common_jit common_methods_invocations common_modules common_mps common_nn
    common_ops_unbacked common_optimizers common_quantization common_quantized common_utils
    common_xpu custom_op_db dist_utils distributed._shard.sharded_tensor
    distributed._tensor.common_dtensor distributed.ddp_under_dist_autograd_test
    distributed.distributed_test distributed.nn.api.remote_module_test
    distributed.rpc.dist_autograd_test distributed.rpc.dist_optimizer_test
    distributed.rpc.examples.parameter_server_test
    distributed.rpc.examples.reinforcement_learning_rpc_test
    distributed.rpc.faulty_agent_rpc_test distributed.rpc.faulty_rpc_agent_test_fixture
    distributed.rpc.jit.dist_autograd_test distributed.rpc.jit.rpc_test
    distributed.rpc.jit.rpc_test_faulty distributed.rpc.rpc_agent_test_fixture
    distributed.rpc.rpc_test distributed.rpc.tensorpipe_rpc_agent_test_fixture
    distributed.rpc_utils hop_db hypothesis_utils inductor_utils jit_metaprogramming_utils
    jit_utils opinfo triton_utils
"""
_FREEZING = tuple(f"torch.testing._internal.{name}." for name in _FREEZING_MODULES.split())


def freezes_on_import(module: str) -> bool:
    """Whether `module` is a part of torch that imports `FREEZING_MODULE`, at any depth."""
    return f"{module}.".startswith(_FREEZING)


CPU_SEEDERS = frozenset(
    f"{module}.{function}"
    for module in ("torch", "torch.random")
    for function in ("seed", "default_generator.manual_seed", "default_generator.seed")
) | {"torch._C.default_generator.manual_seed", "torch._C.default_generator.seed"}
"""The other ways to seed the CPU's global generator."""

LIBRARY_SEEDING_HELPERS = {
    **dict.fromkeys(
        ("lightning", "pytorch_lightning", "lightning_fabric", "torch_geometric"),
        ("seed_everything",),
    ),
    "transformers": ("set_seed", "enable_full_determinism"),
    "accelerate": ("set_seed",),
    "monai": ("set_determinism",),
}
"""By package, for static checks where the package is not installed."""

GRAD_MODE_SETTERS = frozenset(
    f"{module}.set_grad_enabled"
    for module in ("torch", "torch.autograd", "torch.autograd.grad_mode")
)
AUTOCAST_SETTERS = frozenset({"torch.set_autocast_enabled", "torch.set_autocast_cpu_enabled"})
THREAD_SETTER = "torch.set_num_threads"

CONFLICTING = (SWITCHES["cudnn_deterministic"], SWITCHES["cudnn_benchmark"])
"""With both on, the second defeats the first."""

OTHER_GETTERS = {
    "deterministic_algorithms": "torch.are_deterministic_algorithms_enabled",
    "grad_mode": "torch.is_grad_enabled",
    "autocast": "torch.is_autocast_enabled",
    "threads": "torch.get_num_threads",
}
"""Functions, beside the catalogue's, with which programs save a value to put back."""

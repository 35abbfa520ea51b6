"""Names in torch, other than switches, that both halves must recognise."""

from torchguard.model.catalogue import B

GLOBAL_SEEDERS = frozenset({"torch.manual_seed", "torch.random.manual_seed"})
"""Seed the CPU and every device."""

CUDA_SEEDERS = frozenset(
    f"{module}.{function}"
    for module in ("torch.cuda", "torch.cuda.random")
    for function in ("manual_seed", "manual_seed_all")
)

STREAM_RESTORERS = frozenset({"torch.set_rng_state", "torch.random.set_rng_state"})

STREAM_SCOPES = frozenset({"torch.random.fork_rng", "torchguard.seeded"})
"""Contexts that put the global random streams back."""

_SDP = ("flash_sdp", "math_sdp", "mem_efficient_sdp", "cudnn_sdp")
SWITCH_SCOPES = {
    "torch.nn.attention.sdpa_kernel": _SDP,
    f"{B}.cuda.sdp_kernel": _SDP,
    "torch.autograd.anomaly_mode.detect_anomaly": ("detect_anomaly",),
    "torch.autograd.anomaly_mode.set_detect_anomaly": ("detect_anomaly",),
}
"""Contexts, other than the `flags` family, and the switches that they put back."""

FREEZE = f"{B}.disable_global_flags"
FREEZING_MODULE = "torch.testing._internal.common_utils"

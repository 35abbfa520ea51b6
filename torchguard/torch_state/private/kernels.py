"""Reads torch's private settings that choose kernels (inductor, TunableOp), only to report them."""

import sys
from collections.abc import Iterator

import torch

from torchguard.torch_state.private import INDUCTOR_CONFIG, native


def kernel_choices(cuda_has_started: bool) -> Iterator[tuple[str, str]]:
    """Those that are not as torch would have them. Nothing is imported to find out."""
    inductor = sys.modules.get(INDUCTOR_CONFIG)
    usual = {
        "fallback_random": False,
        "emulate_precision_casts": False,
        "deterministic": torch.are_deterministic_algorithms_enabled(),
    }
    for name, expected in usual.items():
        if (value := bool(getattr(inductor, name, expected))) != expected:
            yield f"inductor.{name}", str(value)
    attention = sys.modules.get("torch.nn.attention._registry")
    if active := getattr(attention, "_FLASH_ATTENTION_ACTIVE", None):
        yield "flash_attention_impl", str(active[0])
    # The first question makes torch read PYTORCH_TUNABLEOP_ENABLED for good.
    if cuda_has_started and getattr(native, "_cuda_tunableop_is_enabled", bool)():
        yield "cuda.tunable", "True"
    filters = getattr(sys.modules.get("torch._native.registry"), "_filter_state", None)
    kinds = ("_dsl_names", "_op_symbols", "_dispatch_keys")
    if disabled := sorted(str(name) for kind in kinds for name in getattr(filters, kind, ())):
        yield "python_native.disabled", ",".join(disabled)

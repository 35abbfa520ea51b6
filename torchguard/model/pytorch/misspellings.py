"""Detects assignments to ``torch.backends`` flags that do not exist, and suggests the real one."""

from typing import Literal, NamedTuple

from torchguard.model.errors import nearest
from torchguard.model.pytorch import names as known
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE, BY_SETTER, SWITCHES, B

_OTHER_NAMES = {
    "": """cpu cuda cudnn cusparselt disable_global_flags flags flags_frozen kleidiai mha miopen mkl
        mkldnn mps nnpack openmp opt_einsum python_native quantized set_flags""",
    "cpu": "get_cpu_capability",
    "cuda": """blas_workspace_size can_use_cudnn_attention can_use_efficient_attention
        can_use_flash_attention cublas_workspace_size cublaslt_workspace_size cudnn_sdp_enabled
        cufft_plan_cache flash_sdp_enabled fp16_bf16_reduction_math_sdp_allowed is_built
        is_ck_sdpa_available is_flash_attention_available math_sdp_enabled matmul
        mem_efficient_sdp_enabled sdp_kernel""",
    "cuda.matmul": "",
    "cudnn": "conv flags is_acceptable is_available rnn set_flags version",
    "cudnn.conv": "backend op",
    "cudnn.rnn": "get_cudnn_mode init_dropout_state",
    "mha": "get_fastpath_enabled",
    "miopen": "flags set_flags",
    "mkl": "is_available verbose",
    "mkldnn": "conv flags is_acl_available is_available matmul rnn set_flags verbose",
    "mkldnn.conv": "backend op",
    "mkldnn.matmul": "backend op",
    "mkldnn.rnn": "backend op",
    "mps": "get_core_count get_name is_available is_built is_macos13_or_newer is_macos_or_newer",
    "nnpack": "flags is_available",
    "openmp": "is_available",
    "opt_einsum": "flags get_opt_einsum is_available set_flags",
    "quantized": "supported_engines",
}
HOLDERS = {
    **{f"{B}.{path}".rstrip("."): frozenset(names.split()) for path, names in _OTHER_NAMES.items()},
    "torch.utils.deterministic": frozenset[str](),
}
"""The objects whose names are all known, with those that are neither switches nor setters."""

REFUSING_HOLDERS = frozenset(
    f"{B}.{path}"
    for path in ("cuda.matmul", "cudnn.conv", "mkldnn.conv", "mkldnn.matmul", "mkldnn.rnn")
)
"""These raise AttributeError for an unknown name. The others store it, and nothing reads it."""

SETTERS = frozenset(
    {
        *BY_SETTER,
        *known.GLOBAL_SEEDERS,
        *known.CUDA_SEEDERS,
        *known.GRAD_MODE_SETTERS,
        *(f"torch.{name}" for name in ("seed", "random.seed", "set_num_threads")),
    }
)
"""Functions that are taken for attributes."""

# Other packages add names of their own to these two, so only a switch's name is a mistake there.
_OPEN_HOLDERS = ("torch", "torch.cuda")
STRAY_WORDS = frozenset(
    """allow_tf32 benchmark deterministic fp32_precision default_device default_dtype
    deterministic_algorithms float32_matmul_precision""".split()  # noqa: SIM905
)


class Misspelling(NamedTuple):
    """An assignment that changes no switch."""

    kind: Literal["ignored", "refused", "function"]
    """A "function" is a mistake only where the new value cannot be called."""
    meant: str | None
    """The attribute to assign, or the function to call."""


def misspelling(holder: str, name: str) -> Misspelling | None:
    """What is wrong with assigning `name` on `holder`, if anything is known to be."""
    path = f"{holder}.{name}"
    if path in SETTERS:
        return Misspelling("function", path)
    if holder in _OPEN_HOLDERS:
        return Misspelling("ignored", _meant(holder, name)) if name in STRAY_WORDS else None
    if holder not in HOLDERS or path in BY_ATTRIBUTE or name in HOLDERS[holder]:
        return None
    if name.startswith("_") or name != name.lower():
        # Private names, classes and constants; but `Benchmark` is a switch misspelt.
        lowered = f"{holder}.{name.lower()}"
        meant = lowered if lowered in BY_ATTRIBUTE else None
    else:
        meant = _meant(holder, name)
        # Vendors add their back ends to torch.backends itself.
        if meant is None and holder != B:
            return Misspelling(_fate(holder), None)
    return Misspelling(_fate(holder), meant) if meant else None


def _fate(holder: str) -> Literal["ignored", "refused"]:
    return "refused" if holder in REFUSING_HOLDERS else "ignored"


def _meant(holder: str, name: str) -> str | None:
    """A near name on the same holder, or else on one below it, or else anywhere."""
    spellings = [switch.spelling for switch in SWITCHES.values()]
    if name in SWITCHES:
        return SWITCHES[name].spelling
    beside = [path for path in spellings if path.rpartition(".")[0] == holder]
    below = [path for path in spellings if path.startswith(f"{holder}.")]
    for paths, cutoff in ((beside, 0.85), (below, 0.8), (spellings, 0.8), (beside, 0.6)):
        by_name = {path.rpartition(".")[2]: path for path in reversed(paths)}
        if match := nearest(name, by_name, cutoff):
            return by_name[match]
    return None

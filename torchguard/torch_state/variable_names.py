"""The environment variables that change torch's results. No other is ever recorded."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from torchguard.model.pytorch.switch import Switch, Value

_FIRST_VALUES: dict[str, dict[str, Value]] = {
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": {
        "cuda_matmul_allow_tf32": True,
        "cuda_matmul_fp32_precision": "tf32",
        "float32_matmul_precision": "high",
    },
    "TORCH_BLAS_PREFER_CUBLASLT": {"preferred_blas_library": "cublaslt"},
    "TORCH_LINALG_PREFER_CUSOLVER": {"preferred_linalg_library": "cusolver"},
    "TORCH_ROCM_FA_PREFER_CK": {"preferred_rocm_fa_library": "ck"},
}
"""What switches start as, if the variable is 1 when torch is imported."""

Reader: TypeAlias = Literal["python", "torch", "threads", "cuda", "dynamo", "inductor", "unseen"]
"""What reads a variable, once, as it starts. "unseen" is some kernel's first use."""

_READ_BY: dict[Reader, str] = {
    "python": "PYTHONHASHSEED",
    "torch": " ".join([*_FIRST_VALUES, "ONEDNN_DEFAULT_FPMATH_MODE"]),
    "threads": "OMP_NUM_THREADS MKL_NUM_THREADS",
    "cuda": "CUDA_VISIBLE_DEVICES",
    "dynamo": "TORCH_COMPILE_DISABLE",
    "unseen": """ATEN_CPU_CAPABILITY MKL_CBWR MKL_ENABLE_INSTRUCTIONS ONEDNN_MAX_CPU_ISA
        CUBLAS_WORKSPACE_CONFIG NVIDIA_TF32_OVERRIDE TORCH_CUDNN_V8_API_DISABLED
        TORCH_CUDNN_USE_HEURISTIC_MODE_B PYTORCH_TUNABLEOP_ENABLED""",
}
_READERS = {name: reader for reader, names in _READ_BY.items() for name in names.split()}
_INDUCTOR = "TORCHINDUCTOR_"
_PLACES_AND_SECRETS = "CACHE REDIS DIR PATH FILE OUTPUT URL HOST USER KEY TOKEN SECRET PASSWORD"
"""Words in those of inductor's variables that are no settings. torch sets one of them itself."""


def result_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Those that are set, in order of name."""
    return {name: value for name, value in sorted(environment.items()) if reader_of(name)}


def variable_behind(switch: Switch, value: Value, environment: Mapping[str, str]) -> str | None:
    """The variable that has torch start with this value."""
    for name, values in _FIRST_VALUES.items():
        if environment.get(name) == "1" and (switch.name, value) in values.items():
            return name
    return None


def reader_of(name: str) -> Reader | None:
    """None for a variable that changes no result."""
    if name.startswith(_INDUCTOR) and set(name.split("_")).isdisjoint(_PLACES_AND_SECRETS.split()):
        return "inductor"
    return _READERS.get(name)

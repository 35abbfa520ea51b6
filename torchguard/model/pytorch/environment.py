"""The environment variables that change torch's results. No other is ever recorded."""

from collections.abc import Mapping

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

_OTHERS = """
    PYTHONHASHSEED OMP_NUM_THREADS MKL_NUM_THREADS ATEN_CPU_CAPABILITY MKL_CBWR
    MKL_ENABLE_INSTRUCTIONS ONEDNN_MAX_CPU_ISA ONEDNN_DEFAULT_FPMATH_MODE CUDA_VISIBLE_DEVICES
    CUBLAS_WORKSPACE_CONFIG NVIDIA_TF32_OVERRIDE TORCH_CUDNN_V8_API_DISABLED
    TORCH_CUDNN_USE_HEURISTIC_MODE_B TORCH_COMPILE_DISABLE
"""
_NAMES = frozenset({*_FIRST_VALUES, *_OTHERS.split()})
_INDUCTOR = "TORCHINDUCTOR_"
_PLACES_AND_SECRETS = "CACHE REDIS DIR PATH FILE OUTPUT URL HOST USER KEY TOKEN SECRET PASSWORD"
"""Words in those of inductor's variables that are no settings. torch sets one of them itself."""


def result_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Those that are set, in order of name."""
    return {name: value for name, value in sorted(environment.items()) if _changes_results(name)}


def variable_behind(switch: Switch, value: Value, environment: Mapping[str, str]) -> str | None:
    """The variable that has torch start with this value."""
    for name, values in _FIRST_VALUES.items():
        if environment.get(name) == "1" and (switch.name, value) in values.items():
            return name
    return None


def _changes_results(name: str) -> bool:
    if name.startswith(_INDUCTOR):
        return set(name.split("_")).isdisjoint(_PLACES_AND_SECRETS.split())
    return name in _NAMES

from collections.abc import Callable
from contextlib import _GeneratorContextManager
from typing import Any, Final, Literal, TypeAlias, type_check_only

import torch
from torch._C import _BlasBackend, _LinalgBackend, _ROCmFABackend, _SDPAParams, _SDPBackend
from torch.backends import _values
from typing_extensions import deprecated

__all__ = [
    "SDPAParams",
    "allow_fp16_bf16_reduction_math_sdp",
    "blas_workspace_size",
    "can_use_cudnn_attention",
    "can_use_efficient_attention",
    "can_use_flash_attention",
    "cuBLASModule",
    "cuFFTPlanCache",
    "cuFFTPlanCacheAttrContextProp",
    "cuFFTPlanCacheManager",
    "cublas_workspace_size",
    "cublaslt_workspace_size",
    "cudnn_sdp_enabled",
    "cufft_plan_cache",
    "enable_cudnn_sdp",
    "enable_flash_sdp",
    "enable_math_sdp",
    "enable_mem_efficient_sdp",
    "flash_sdp_enabled",
    "fp16_bf16_reduction_math_sdp_allowed",
    "is_built",
    "is_ck_sdpa_available",
    "is_flash_attention_available",
    "math_sdp_enabled",
    "matmul",
    "mem_efficient_sdp_enabled",
    "preferred_blas_library",
    "preferred_linalg_library",
    "preferred_rocm_fa_library",
    "sdp_kernel",
]

SDPAParams: TypeAlias = _SDPAParams
SDPBackend: TypeAlias = _SDPBackend

# Read as a bool; also written as (allow reduced precision, allow split-K).
@type_check_only
class _Reduction:
    def __get__(self, obj: object, objtype: type | None = None) -> bool: ...
    def __set__(
        self, obj: object, value: bool | tuple[bool] | tuple[bool, bool] | list[bool]
    ) -> None: ...

# Its __getattr__ and __setattr__ raise for any other name, so they are left out.
class cuBLASModule:
    # Switches of torch.backends.cuda.matmul, written by tools/generate.py:
    fp32_precision: _values.CudaMatmulFp32Precision
    allow_tf32: bool
    allow_fp16_reduced_precision_reduction: _Reduction
    allow_bf16_reduced_precision_reduction: _Reduction
    allow_fp16_accumulation: bool
    prefer_cublaslt_grouped_gemm: bool
    # End of switches.
    allow_fp16_reduced_precision_reduction_split_k: Final[bool]
    allow_bf16_reduced_precision_reduction_split_k: Final[bool]

matmul: cuBLASModule

def is_built() -> bool: ...

# Libraries

_Blas: TypeAlias = _values.PreferredBlasLibrary | Literal["hipblas", "hipblaslt"] | _BlasBackend

def preferred_blas_library(backend: _Blas | None = None) -> _BlasBackend: ...
def preferred_linalg_library(
    backend: _values.PreferredLinalgLibrary | _LinalgBackend | None = None,
) -> _LinalgBackend: ...
def preferred_rocm_fa_library(
    backend: _values.PreferredRocmFaLibrary | _ROCmFABackend | None = None,
) -> _ROCmFABackend: ...
def blas_workspace_size(size: int | None = None, backend: _Blas | None = None) -> int: ...
def cublas_workspace_size(size: int | None = None) -> int: ...
def cublaslt_workspace_size(size: int | None = None) -> int: ...

# Attention

def enable_flash_sdp(enabled: bool) -> None: ...
def flash_sdp_enabled() -> bool: ...
def enable_math_sdp(enabled: bool) -> None: ...
def math_sdp_enabled() -> bool: ...
def enable_mem_efficient_sdp(enabled: bool) -> None: ...
def mem_efficient_sdp_enabled() -> bool: ...
def enable_cudnn_sdp(enabled: bool) -> None: ...
def cudnn_sdp_enabled() -> bool: ...
def allow_fp16_bf16_reduction_math_sdp(enabled: bool) -> None: ...
def fp16_bf16_reduction_math_sdp_allowed() -> bool: ...
def is_flash_attention_available() -> bool: ...
def is_ck_sdpa_available() -> bool: ...
def can_use_flash_attention(params: SDPAParams, debug: bool = False) -> bool: ...
def can_use_efficient_attention(params: SDPAParams, debug: bool = False) -> bool: ...
def can_use_cudnn_attention(params: SDPAParams, debug: bool = False) -> bool: ...
@deprecated("Use torch.nn.attention.sdpa_kernel")
def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> _GeneratorContextManager[dict[Any, Any]]: ...

# cuFFT's plan cache

class cuFFTPlanCacheAttrContextProp:
    getter: Callable[[int], int]
    setter: Callable[[int, int], object] | str
    def __init__(
        self, getter: Callable[[int], int], setter: Callable[[int, int], object] | str
    ) -> None: ...
    def __get__(self, obj: cuFFTPlanCache, objtype: type | None) -> int: ...
    def __set__(self, obj: cuFFTPlanCache, val: int) -> None: ...

class cuFFTPlanCache:
    device_index: int
    size: Final[int]
    max_size: int
    def __init__(self, device_index: int) -> None: ...
    def clear(self) -> None: ...

class cuFFTPlanCacheManager:
    caches: list[cuFFTPlanCache]
    # These four are passed on to the current device's cache.
    device_index: int
    size: Final[int]
    max_size: int
    clear: Callable[[], None]
    def __init__(self) -> None: ...
    def __getitem__(self, device: torch.device | str | int) -> cuFFTPlanCache: ...

cufft_plan_cache: cuFFTPlanCacheManager

from contextlib import _GeneratorContextManager
from types import ModuleType
from typing import Final

import torch
from torch.backends import PropModule, _FP32Precision, _values
from torch.backends._values import TORCHGUARD_FROZEN
from torch.backends.cudnn import rnn as rnn

# Switches of torch.backends.cudnn, written by tools/generate.py:
if not TORCHGUARD_FROZEN:
    enabled: bool
    benchmark: bool
    benchmark_limit: int | None
    deterministic: bool
    allow_tf32: bool
    depthwise_kernel: _values.CudnnDepthwiseKernel
    fp32_precision: _values.CudnnFp32Precision
else:
    enabled: Final[bool]  # type: ignore[no-redef, misc]
    benchmark: Final[bool]  # type: ignore[no-redef, misc]
    benchmark_limit: Final[int | None]  # type: ignore[no-redef, misc]
    deterministic: Final[bool]  # type: ignore[no-redef, misc]
    allow_tf32: Final[bool]  # type: ignore[no-redef, misc]
    depthwise_kernel: Final[_values.CudnnDepthwiseKernel]  # type: ignore[no-redef, misc]
    fp32_precision: Final[_values.CudnnFp32Precision]  # type: ignore[no-redef, misc]
# End of switches.

conv: _FP32Precision[_values.CudnnConvFp32Precision]
m: ModuleType
CUDNN_TENSOR_DTYPES: set[torch.dtype]
__cudnn_version: int | None

def _init() -> bool: ...
def version() -> int | None: ...
def is_available() -> bool: ...
def is_acceptable(tensor: torch.Tensor) -> bool: ...
def set_flags(
    _enabled: bool | None = None,
    _benchmark: bool | None = None,
    _benchmark_limit: int | None = None,
    _deterministic: bool | None = None,
    _allow_tf32: bool | None = None,
    _fp32_precision: _values.CudnnFp32Precision | None = "none",
    _depthwise_kernel: _values.CudnnDepthwiseKernel | None = None,
) -> tuple[
    bool, bool, int | None, bool, bool, _values.CudnnFp32Precision, _values.CudnnDepthwiseKernel
]: ...
def flags(
    enabled: bool | None = False,
    benchmark: bool | None = False,
    benchmark_limit: int | None = 10,
    deterministic: bool | None = False,
    allow_tf32: bool | None = True,
    fp32_precision: _values.CudnnFp32Precision | None = "none",
    depthwise_kernel: _values.CudnnDepthwiseKernel | None = "auto",
) -> _GeneratorContextManager[None]: ...

class CudnnModule(PropModule): ...

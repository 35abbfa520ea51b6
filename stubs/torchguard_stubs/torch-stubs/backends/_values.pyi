# The words that each switch takes. Written by tools/generate.py; do not edit.
# This module does not exist at run time.

from typing import Literal, TypeAlias

# Unless a checker is told its value, it reads both branches on it, and the first one counts.
TORCHGUARD_FROZEN: bool

CudnnDepthwiseKernel: TypeAlias = Literal["auto", "cudnn", "native"]
Fp32Precision: TypeAlias = Literal["none", "ieee", "tf32", "bf16"]
CudnnFp32Precision: TypeAlias = Literal["none", "ieee", "tf32"]
CudnnConvFp32Precision: TypeAlias = Literal["none", "ieee", "tf32"]
CudnnRnnFp32Precision: TypeAlias = Literal["none", "ieee", "tf32"]
CudaMatmulFp32Precision: TypeAlias = Literal["none", "ieee", "tf32"]
MkldnnFp32Precision: TypeAlias = Literal["none", "ieee", "tf32", "bf16"]
MkldnnMatmulFp32Precision: TypeAlias = Literal["none", "ieee", "tf32", "bf16"]
MkldnnConvFp32Precision: TypeAlias = Literal["none", "ieee", "tf32", "bf16"]
MkldnnRnnFp32Precision: TypeAlias = Literal["none", "ieee", "tf32", "bf16"]
QuantizedEngine: TypeAlias = Literal["none", "fbgemm", "qnnpack", "onednn", "x86"]
OptEinsumStrategy: TypeAlias = Literal["auto", "greedy", "optimal", "auto-hq", "branch-1", "branch-2", "branch-all", "dp", "dynamic-programming", "eager", "opportunistic", "random-greedy", "random-greedy-128"]
PreferredBlasLibrary: TypeAlias = Literal["default", "cublas", "cublaslt", "ck"]
PreferredLinalgLibrary: TypeAlias = Literal["default", "cusolver", "magma"]
PreferredRocmFaLibrary: TypeAlias = Literal["default", "aotriton", "ck"]

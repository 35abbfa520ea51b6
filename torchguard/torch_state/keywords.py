"""The keywords of `flags` and `set_flags`. Written by tools/generate.py; do not edit."""

from typing import Literal, TypedDict

import torch


class Flags(TypedDict, total=False):
    cudnn_enabled: bool
    cudnn_benchmark: bool
    cudnn_benchmark_limit: int
    cudnn_deterministic: bool
    cudnn_allow_tf32: bool
    cudnn_depthwise_kernel: Literal["auto", "cudnn", "native"]
    fp32_precision: Literal["none", "ieee", "tf32", "bf16"]
    cudnn_fp32_precision: Literal["none", "ieee", "tf32"]
    cudnn_conv_fp32_precision: Literal["none", "ieee", "tf32"]
    cudnn_rnn_fp32_precision: Literal["none", "ieee", "tf32"]
    cuda_matmul_fp32_precision: Literal["none", "ieee", "tf32"]
    cuda_matmul_allow_tf32: bool
    cuda_matmul_allow_fp16_reduced_precision_reduction: bool | tuple[bool, bool]
    cuda_matmul_allow_bf16_reduced_precision_reduction: bool | tuple[bool, bool]
    cuda_matmul_allow_fp16_accumulation: bool
    cuda_matmul_prefer_cublaslt_grouped_gemm: bool
    mkldnn_enabled: bool
    mkldnn_deterministic: bool
    mkldnn_allow_tf32: bool
    mkldnn_fp32_precision: Literal["none", "ieee", "tf32", "bf16"]
    mkldnn_matmul_fp32_precision: Literal["none", "ieee", "tf32", "bf16"]
    mkldnn_conv_fp32_precision: Literal["none", "ieee", "tf32", "bf16"]
    mkldnn_rnn_fp32_precision: Literal["none", "ieee", "tf32", "bf16"]
    miopen_immediate: bool
    quantized_engine: Literal["none", "fbgemm", "qnnpack", "onednn", "x86"]
    opt_einsum_enabled: bool
    opt_einsum_strategy: Literal["auto", "greedy", "optimal", "auto-hq", "branch-1", "branch-2", "branch-all", "dp", "dynamic-programming", "eager", "opportunistic", "random-greedy", "random-greedy-128"]
    nnpack_enabled: bool
    mha_fastpath_enabled: bool
    flash_sdp: bool
    math_sdp: bool
    mem_efficient_sdp: bool
    cudnn_sdp: bool
    fp16_bf16_reduction_math_sdp: bool
    preferred_blas_library: Literal["default", "cublas", "cublaslt", "ck"]
    preferred_linalg_library: Literal["default", "cusolver", "magma"]
    preferred_rocm_fa_library: Literal["default", "aotriton", "ck"]
    float32_matmul_precision: Literal["highest", "high", "medium"]
    deterministic_algorithms: bool | Literal["warn"]
    fill_uninitialized_memory: bool
    default_dtype: torch.dtype | Literal["float16", "bfloat16", "float32", "float64"]
    default_device: torch.device | str | int | None
    detect_anomaly: bool
    swap_module_params_on_conversion: bool
    overwrite_module_params_on_conversion: bool

"""The table of torch's process-wide settings ("switches"). A new one is one row here."""

from functools import cache

from torchguard.model.pytorch.switch import Switch, Value

B = "torch.backends"

_CUDA_PRECISIONS = ("none", "ieee", "tf32")
_ALL_PRECISIONS = (*_CUDA_PRECISIONS, "bf16")
# The pair is torch's (allow reduced precision, allow split-K); a bare bool allows split-K.
_REDUCTIONS: tuple[Value, ...] = (False, True, (False, False))
_EINSUM_STRATEGIES = (
    "auto",
    "greedy",
    "optimal",
    "auto-hq",
    "branch-1",
    "branch-2",
    "branch-all",
    "dp",
    "dynamic-programming",
    "eager",
    "opportunistic",
    "random-greedy",
    "random-greedy-128",
)
_CUDA_MATMUL = ("float32_matmul_precision", "cuda_matmul_allow_tf32", "cuda_matmul_fp32_precision")
_CUDNN_OPS = ("cudnn_allow_tf32", "cudnn_conv_fp32_precision", "cudnn_rnn_fp32_precision")
_MKLDNN_OPS = tuple(f"mkldnn_{op}_fp32_precision" for op in ("matmul", "conv", "rnn"))
_EVERY_PRECISION = (
    *_CUDA_MATMUL,
    *_CUDNN_OPS,
    *_MKLDNN_OPS,
    "fp32_precision",
    "cudnn_fp32_precision",
    "mkldnn_fp32_precision",
)


def _attribute(
    path: str,
    effect: str,
    default: Value,
    native: str | None,
    choices: tuple[Value, ...] = (False, True),
    *,
    freezable: bool = True,
    cell: tuple[str, str] | None = None,
    reaches: tuple[str, ...] = (),
) -> Switch:
    return Switch(
        path.replace(".", "_"),
        effect,
        default,
        choices,
        attribute=f"{B}.{path}",
        native=native,
        freezable=freezable,
        cell=cell,
        reaches=reaches,
    )


def _precision(
    path: str, subject: str, backend: str, op: str, reaches: tuple[str, ...], default: str = "none"
) -> Switch:
    return _attribute(
        f"{path}.fp32_precision".lstrip("."),
        f"the float32 precision of {subject}",
        default,
        "_set_fp32_precision_setter",
        _CUDA_PRECISIONS if backend == "cuda" else _ALL_PRECISIONS,
        freezable=op == "all",
        cell=(backend, op),
        reaches=reaches,
    )


def _attention(name: str, label: str, native: str) -> Switch:
    return Switch(
        f"{name}_sdp",
        f"whether attention may use the {label} kernel",
        True,
        setters=(f"{B}.cuda.enable_{name}_sdp",),
        getter=f"{B}.cuda.{name}_sdp_enabled",
        native=f"_set_sdp_use_{native}",
    )


def _library(name: str, subject: str, *choices: str) -> Switch:
    function = f"{B}.cuda.preferred_{name}_library"
    return Switch(
        f"preferred_{name}_library",
        f"which library runs {subject}",
        None,
        ("default", *choices),
        setters=(function,),
        getter=function,
        native=f"_set_{name}_preferred_backend",
    )


def _conversion(verb: str) -> Switch:
    name = f"{verb}_module_params_on_conversion"
    return Switch(
        name,
        "whether Module.to() keeps its parameter objects",
        False,
        setters=(f"torch.__future__.set_{name}",),
        getter=f"torch.__future__.get_{name}",
    )


# fmt: off
_ROWS = (
    _attribute("cudnn.enabled", "whether cuDNN is used", True, "_set_cudnn_enabled"),
    _attribute("cudnn.benchmark", "how convolution algorithms are chosen", False,
               "_set_cudnn_benchmark"),
    Switch("cudnn_benchmark_limit", "how many convolution algorithms are tried", 10, (), "count",
           f"{B}.cudnn.benchmark_limit", native="_cuda_set_cudnn_benchmark_limit", freezable=True),
    _attribute("cudnn.deterministic", "whether cuDNN results repeat", False,
               "_set_cudnn_deterministic"),
    _attribute("cudnn.allow_tf32", "the float32 precision of cuDNN convolutions and RNNs", True,
               "_set_cudnn_allow_tf32", reaches=_CUDNN_OPS),
    _attribute("cudnn.depthwise_kernel", "which kernel runs depthwise convolutions", "auto",
               "_set_cudnn_depthwise_kernel", ("auto", "cudnn", "native")),
    _precision("", "every back end", "generic", "all", _EVERY_PRECISION),
    _precision("cudnn", "all CUDA operations", "cuda", "all", (*_CUDNN_OPS, *_CUDA_MATMUL)),
    _precision("cudnn.conv", "cuDNN convolutions", "cuda", "conv", (), "tf32"),
    _precision("cudnn.rnn", "cuDNN RNNs", "cuda", "rnn", (), "tf32"),
    _precision("cuda.matmul", "CUDA matrix products", "cuda", "matmul", _CUDA_MATMUL),
    _attribute("cuda.matmul.allow_tf32", "the float32 precision of CUDA matrix products", False,
               "_set_cublas_allow_tf32", freezable=False, reaches=_CUDA_MATMUL),
    *(_attribute(f"cuda.matmul.allow_{dtype}_reduced_precision_reduction",
                 f"the precision of sums in {dtype} matrix products", True,
                 f"_set_cublas_allow_{dtype}_reduced_precision_reduction", _REDUCTIONS,
                 freezable=False) for dtype in ("fp16", "bf16")),
    _attribute("cuda.matmul.allow_fp16_accumulation", "whether fp16 matrix products sum in fp16",
               False, "_set_cublas_allow_fp16_accumulation", freezable=False),
    _attribute("cuda.matmul.prefer_cublaslt_grouped_gemm",
               "which library runs grouped matrix products", False,
               "_set_cublaslt_prefer_grouped_gemm", freezable=False),
    _attribute("mkldnn.enabled", "whether oneDNN is used", True, "_set_mkldnn_enabled"),
    _attribute("mkldnn.deterministic", "whether oneDNN results repeat", False,
               "_set_mkldnn_deterministic"),
    _attribute("mkldnn.allow_tf32", "the float32 precision of oneDNN on Intel GPUs", False,
               "_set_onednn_allow_tf32"),
    # Assigning this attribute writes the generic cell, so it reaches CUDA too.
    _precision("mkldnn", "every back end", "mkldnn", "all", _EVERY_PRECISION),
    _precision("mkldnn.matmul", "CPU matrix products", "mkldnn", "matmul", ()),
    _precision("mkldnn.conv", "CPU convolutions", "mkldnn", "conv", ()),
    _precision("mkldnn.rnn", "CPU RNNs", "mkldnn", "rnn", ()),
    _attribute("miopen.immediate", "how MIOpen chooses algorithms", False, "_set_miopen_immediate"),
    _attribute("quantized.engine", "which kernels run quantized operations", None, "_set_qengine",
               ("none", "fbgemm", "qnnpack", "onednn", "x86"), freezable=False),
    _attribute("opt_einsum.enabled", "the order in which einsum contracts", None, None,
               freezable=False),
    _attribute("opt_einsum.strategy", "the order in which einsum contracts", "auto", None,
               _EINSUM_STRATEGIES, freezable=False),
    Switch("nnpack_enabled", "whether NNPACK is used", True, setters=(f"{B}.nnpack.set_flags",),
           getter="torch._C._get_nnpack_enabled", native="_set_nnpack_enabled"),
    Switch("mha_fastpath_enabled", "whether MultiheadAttention may take its fast path", True,
           setters=(f"{B}.mha.set_fastpath_enabled",), getter=f"{B}.mha.get_fastpath_enabled"),
    _attention("flash", "flash", "flash"),
    _attention("math", "plain", "math"),
    _attention("mem_efficient", "memory-efficient", "mem_efficient"),
    _attention("cudnn", "cuDNN", "cudnn"),
    Switch("fp16_bf16_reduction_math_sdp", "the precision of sums in plain attention", False,
           setters=(f"{B}.cuda.allow_fp16_bf16_reduction_math_sdp",),
           getter=f"{B}.cuda.fp16_bf16_reduction_math_sdp_allowed",
           native="_set_math_sdp_allow_fp16_bf16_reduction"),
    _library("blas", "GPU matrix products", "cublas", "cublaslt", "ck"),
    _library("linalg", "GPU linear algebra", "cusolver", "magma"),
    _library("rocm_fa", "flash attention on ROCm", "aotriton", "ck"),
    Switch("float32_matmul_precision", "the precision of float32 matrix products", "highest",
           ("highest", "high", "medium"), setters=("torch.set_float32_matmul_precision",),
           getter="torch.get_float32_matmul_precision", native="_set_float32_matmul_precision",
           reaches=(*_CUDA_MATMUL, "mkldnn_matmul_fp32_precision")),
    Switch("deterministic_algorithms", "which algorithms may run, and which operations raise",
           False, (False, True, "warn"),
           setters=("torch.use_deterministic_algorithms", "torch.set_deterministic_debug_mode"),
           getter="torch.get_deterministic_debug_mode", native="_set_deterministic_algorithms"),
    Switch("fill_uninitialized_memory", "what torch.empty holds in deterministic mode", True,
           attribute="torch.utils.deterministic.fill_uninitialized_memory",
           native="_set_deterministic_fill_uninitialized_memory"),
    Switch("default_dtype", "the dtype of new floating-point tensors", "float32",
           ("float16", "bfloat16", "float32", "float64"), "dtype",
           setters=("torch.set_default_dtype", "torch.set_default_tensor_type"),
           getter="torch.get_default_dtype", native="_set_default_dtype"),
    Switch("default_device", "where new tensors are made", "cpu", (), "device",
           setters=("torch.set_default_device",), getter="torch.get_default_device"),
    Switch("detect_anomaly", "whether backward passes are slowed and raise on NaN", False,
           setters=("torch.autograd.set_detect_anomaly", "torch.set_anomaly_enabled",
                    "torch.autograd.anomaly_mode.set_detect_anomaly"),
           getter="torch.is_anomaly_enabled", native="set_anomaly_enabled"),
    _conversion("swap"),
    _conversion("overwrite"),
)
# fmt: on

SWITCHES = {switch.name: switch for switch in _ROWS}
BY_ATTRIBUTE = {switch.attribute: switch for switch in _ROWS if switch.attribute}
BY_SETTER = {setter: switch for switch in _ROWS for setter in switch.setters}

# Back ends with a `flags` context and a `set_flags` function, and the parameters of both in order.
# `set_flags` puts an underscore before each name, and None keeps a switch as it is.
BACKEND_FLAGS: dict[str, dict[str, Switch]] = {
    f"{B}.{backend}".rstrip("."): {
        parameter: SWITCHES[f"{backend}_{parameter}".lstrip("_")] for parameter in names.split()
    }
    for backend, names in {
        "cudnn": "enabled benchmark benchmark_limit deterministic allow_tf32 fp32_precision"
        " depthwise_kernel",
        "mkldnn": "enabled deterministic allow_tf32 fp32_precision",
        "miopen": "immediate",
        "opt_einsum": "enabled strategy",
        "nnpack": "enabled",
        "": "fp32_precision",
    }.items()
}

DISABLED_BY_BARE_FLAGS = {f"{B}.cudnn": "cuDNN", f"{B}.mkldnn": "oneDNN"}
"""Back ends whose `flags()` takes a missing `enabled` for False, with their everyday names."""


@cache
def overlapping(switch: Switch) -> tuple[Switch, ...]:
    """`switch` and every other view of the same state."""
    return tuple(other for other in _ROWS if switch.overlaps(other))

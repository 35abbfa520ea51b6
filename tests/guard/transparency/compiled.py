"""Correct programs that use torch's state inside `torch.compile`."""

import inspect
import re
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import use_deterministic_algorithms as early_alias
from torch.backends import cudnn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import dropout, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

import torchguard

IN_ORDER = {"set_priority": True} if "set_priority" in inspect.getsource(sdpa_kernel) else {}


def attend(x):
    return scaled_dot_product_attention(x, x, x)


def attention_kernel(x):
    with sdpa_kernel(SDPBackend.MATH):
        return attend(x) + 1


def attention_kernel_across_a_break(x):
    with sdpa_kernel([SDPBackend.MATH, SDPBackend.FLASH_ATTENTION], **IN_ORDER):
        x = attend(x)
        torch._dynamo.graph_break()
        return attend(x)


def forked_streams(x):
    x = x.sin()
    with torch.random.fork_rng():
        torch.manual_seed(3)
        x = x + torch.rand_like(x)
    return dropout(x)


def restored_stream(x):
    state = torch.get_rng_state()
    try:
        return dropout(x.sin())
    finally:
        torch.set_rng_state(state)


def backend_flags(x):
    x = x.sin()
    with cudnn.flags(enabled=True, benchmark=True):  # torchguard: ignore[flags-resets-others]
        x = x + cudnn.benchmark
    return x.cos()


def scoped_attribute(x):
    before = cudnn.benchmark
    try:
        cudnn.benchmark = True
        x = x.sin() + cudnn.benchmark
    finally:
        cudnn.benchmark = before
    return x.cos()


def scoped_matmul_attribute(x):
    before = torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
    try:
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        return x @ x
    finally:
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = before


def scoped_precision(x):
    try:
        torch.set_float32_matmul_precision("high")
        return x @ x
    finally:
        torch.set_float32_matmul_precision("highest")


def scoped_attention_switch(x):
    try:
        torch.backends.cuda.enable_flash_sdp(False)
        return attend(x)
    finally:
        torch.backends.cuda.enable_flash_sdp(True)


def scoped_python_switch(x):
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        return x.sin() + torch.backends.mha.get_fastpath_enabled()
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def scoped_dtype(x):
    try:
        torch.set_default_dtype(torch.float64)
        return x + torch.ones(4)
    finally:
        torch.set_default_dtype(torch.float32)


def scoped_determinism(x):
    try:
        torch.use_deterministic_algorithms(True)
        return x.sin() + torch.are_deterministic_algorithms_enabled()
    finally:
        torch.use_deterministic_algorithms(False)


def scoped_determinism_by_alias(x):
    try:
        early_alias(True, warn_only=True)
        return x.sin()
    finally:
        early_alias(False)


@contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def own_context_manager(x):
    with deterministic():
        x = x.sin()
    return x.cos()


class Benchmarking:
    def __enter__(self):
        self.before = cudnn.benchmark
        cudnn.benchmark = True

    def __exit__(self, *error):
        cudnn.benchmark = self.before


def own_context_across_a_break(x):
    with Benchmarking():
        x = x.sin()
        torch._dynamo.graph_break()
        return x + cudnn.benchmark


def context_entered_by_hand(x):
    context = Benchmarking()
    context.__enter__()
    x = x.sin()
    torch._dynamo.graph_break()
    try:
        return x + cudnn.benchmark
    finally:
        context.__exit__()


def scope_after_a_break(x):
    x = x.sin()
    torch._dynamo.graph_break()
    with ExitStack() as stack:
        stack.callback(torch.backends.cuda.enable_math_sdp, True)
        torch.backends.cuda.enable_math_sdp(False)
        return x.cos()


def scoped_device(x):
    try:
        torch.set_default_device("cpu")
        return x + torch.ones(4)
    finally:
        torch.set_default_device(None)


def anomaly_mode(x):
    with torch.autograd.set_detect_anomaly(True):
        return x.sin()


def reads(x):
    matmul = torch.backends.cuda.matmul
    x = x + cudnn.enabled + cudnn.deterministic + torch.backends.mkldnn.enabled
    x = x + torch.are_deterministic_algorithms_enabled() + torch.backends.mha.get_fastpath_enabled()
    return (x + matmul.allow_tf32).to(torch.get_default_dtype())


def reads_of_precision(x):
    x = x.sin() + cudnn.allow_tf32
    x = x.sin() + (torch.get_float32_matmul_precision() == "highest")
    return x.sin() + torch.backends.cuda.flash_sdp_enabled()


def checkpointed_autocast(x):
    with torch.autocast("cpu"):
        return checkpoint(lambda y: (y @ y).sin(), x, use_reentrant=False)


def api_flags(x):
    x = x.sin()
    with torchguard.flags(default_dtype=torch.float64, cudnn_benchmark=True):
        x = x + torch.ones(4) / 3 + cudnn.benchmark
    return x + torch.ones(4)


@torchguard.flags(flash_sdp=False)
def api_flags_as_decorator(x):
    return attend(x) + torch.backends.cuda.flash_sdp_enabled()


IN_DOUBLES = torchguard.flags(default_dtype=torch.float64)


def api_flags_made_outside(x):
    with IN_DOUBLES:
        return x + torch.ones(4) / 3


def api_seeded(x):
    x = x.sin()
    with torchguard.seeded(5):
        x = x + torch.rand_like(x)
    return x + torch.rand_like(x)


def api_allow(x):
    x = x.sin()
    with torchguard.allow("unscoped-flag"):
        cudnn.benchmark = True
        x = x + cudnn.benchmark
        cudnn.benchmark = False
    return x.cos()


def results(function):
    """Of two calls, since the second runs from dynamo's cache."""
    x = torch.linspace(-1, 1, 16).reshape(1, 1, 4, 4).requires_grad_()
    outputs = [function(x), function(x)]
    return outputs, torch.autograd.grad(sum(y.sum() for y in outputs), x)


def compiled(function, backend, fullgraph=False):
    from torch._dynamo.utils import counters

    graphs = []

    def keep_graph(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    torch.compiler.reset()
    counters.clear()
    try:
        outcome = results(torch.compile(function, backend=keep_graph, fullgraph=fullgraph))
    except torch._dynamo.exc.Unsupported:
        if not fullgraph:
            raise
        return "needs a graph break"
    breaks = {re.sub(r"0x\w+", "", why): count for why, count in counters["graph_break"].items()}
    return {"outcome": outcome, "graphs": graphs, "breaks": breaks}


API = (api_flags, api_flags_made_outside, api_flags_as_decorator, api_seeded, api_allow)
FUNCTIONS = (
    attention_kernel,
    attention_kernel_across_a_break,
    forked_streams,
    restored_stream,
    backend_flags,
    scoped_attribute,
    scoped_matmul_attribute,
    scoped_precision,
    scoped_attention_switch,
    scoped_python_switch,
    scoped_dtype,
    scoped_determinism,
    scoped_determinism_by_alias,
    own_context_manager,
    own_context_across_a_break,
    context_entered_by_hand,
    scope_after_a_break,
    scoped_device,
    anomaly_mode,
    reads,
    reads_of_precision,
    checkpointed_autocast,
    *API,
)
THROUGH_AUTOGRAD = (attention_kernel, forked_streams, scoped_determinism, checkpointed_autocast)
SCENARIOS = {
    **{f"{f.__name__}-uncompiled": partial(results, f) for f in API},
    **{f"{f.__name__}-eager": partial(compiled, f, "eager") for f in FUNCTIONS},
    **{f"{f.__name__}-fullgraph": partial(compiled, f, "eager", True) for f in FUNCTIONS},
    **{f"{f.__name__}-aot_eager": partial(compiled, f, "aot_eager") for f in THROUGH_AUTOGRAD},
}

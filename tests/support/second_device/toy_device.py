"""Importing this gives torch the device "toy". device.so must lie beside it.

Its memory and backward threads are real. Its generators and the faults of CUDA's kernels are
imitated. As with many a vendor's module, the generators' states can be read, and not their seeds.
"""

import contextlib
import os
import types
from pathlib import Path

import torch

aten = torch.ops.aten
torch.ops.load_library(str(Path(__file__).with_name("device.so")))
torch.utils.rename_privateuse1_backend("toy")
kernels = torch.library.Library("aten", "IMPL")


def entropy():
    return int.from_bytes(os.urandom(7))


generators = [torch.Generator().manual_seed(entropy()) for _ in range(2)]


def generator_of(device):
    return generators[device if isinstance(device, int) else torch.device(device).index or 0]


def manual_seed_all(seed):
    for generator in generators:
        generator.manual_seed(seed)


def set_rng_state(state, device=0):
    generator_of(device).set_state(state)


module = types.ModuleType("torch.toy")
vars(module).update(
    is_available=lambda: True,
    is_initialized=lambda: True,
    current_device=lambda: 0,
    device_count=lambda: len(generators),
    device=lambda index: contextlib.nullcontext(),
    manual_seed_all=manual_seed_all,
    get_rng_state=lambda device=0: generator_of(device).get_state(),
    set_rng_state=set_rng_state,
    get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    _is_in_bad_fork=lambda: False,
    _initialized=True,
)
torch._register_device_module("toy", module)


def kernel(name):
    def register(function):
        kernels.impl(name, function, "PrivateUse1")
        return function

    return register


def drawing(method):
    def draw(self, *args, generator=None):
        source = torch.Generator()
        generator = generator or generator_of(self.device)
        source.set_state(generator.get_state())
        host = torch.empty(self.shape, dtype=self.dtype)
        self.copy_(getattr(host, method)(*args, generator=source))
        generator.set_state(source.get_state())
        return self

    return draw


for name in "uniform_", "normal_", "bernoulli_.float", "random_.from", "random_.to", "random_":
    kernel(name)(drawing(name.partition(".")[0]))


@kernel("index_add")
def index_add(self, dim, index, source, *, alpha=1):
    """Adds in any order, as atomicAdd does. It is also the backward pass of index_select."""
    order = torch.arange(len(index))
    if not torch.are_deterministic_algorithms_enabled():
        order = torch.randperm(len(index), generator=torch.Generator().manual_seed(entropy()))
    shuffled = index.cpu()[order], source.cpu().index_select(dim, order)
    return self.cpu().index_add(dim, *shuffled, alpha=alpha).to(self.device)


@kernel("index_add_")
def index_add_(self, *args, **options):
    return self.copy_(index_add(self, *args, **options))


@kernel("convolution_overrideable")
def convolution(image, weight, bias, *args):
    """With autotuning, each process settles on an algorithm that rounds in its own way."""
    result = torch.convolution(
        image.cpu(), weight.cpu(), bias if bias is None else bias.cpu(), *args
    )
    if torch.backends.cudnn.benchmark:
        noise = torch.rand(result.shape, generator=torch.Generator().manual_seed(os.getpid()))
        result *= 1 + 1e-6 * noise
    return result.to(image.device)


@kernel("_scaled_dot_product_efficient_attention")
def attention(q, k, v, bias, wants_sums, dropout_p=0.0, is_causal=False, *, scale=None):
    """Without dropout, CUDA leaves philox_seed and philox_offset as it found the memory."""
    outputs = aten._scaled_dot_product_flash_attention_for_cpu(
        q.cpu(), k.cpu(), v.cpu(), dropout_p, is_causal, scale=scale
    )
    leftovers = torch.tensor(entropy()), torch.tensor(entropy())
    return tuple(each.to(q.device) for each in (*outputs, *leftovers))


@kernel("_scaled_dot_product_efficient_attention_backward")
def attention_backward(
    gradient, q, k, v, bias, output, sums, seed, offset, p, mask, is_causal=False, *, scale=None
):
    inputs = (each.cpu() for each in (gradient, q, k, v, output, sums))
    gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *inputs, p, is_causal, scale=scale
    )
    return *(each.to(q.device) for each in gradients), None

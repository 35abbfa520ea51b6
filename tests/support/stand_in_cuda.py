"""Importing this gives a CPU build two pretended GPUs, below torch's own `torch.cuda` layer.

The queue, `_lazy_init` and all of `torch.cuda.random` stay torch's. What is native on a CUDA build
is replaced: generators, graphs, and kernels that round to TF32 when torch's switches say so.
"""

import contextlib
import os
import secrets
import struct
from types import SimpleNamespace

import torch

DEVICES = 2
driver = SimpleNamespace(awake=False, bad_fork=False, current=0, capture=None, asked=[])
driver.release = tuple(map(int, torch.__version__.split(".")[:2]))


def ask(question, *, is_refused=True):
    """Up to 2.9 torch refuses every question during a capture. Later it lets some through."""
    if driver.capture:
        driver.asked.append(question)
        if is_refused or driver.release <= (2, 9):
            raise RuntimeError(f"Cannot call CUDAGeneratorImpl::{question} during graph capture")


class Generator(torch.Generator):
    """Like CUDA's, its state is a seed and an offset, and it starts from a random seed."""

    device = torch.device("cuda")
    _seed = _offset = 0  # The close watch looks at it while it is being made.

    def __init__(self):
        self.seed()

    def seed(self):
        ask("seed")
        self._seed, self._offset = secrets.randbits(53), 0

    def manual_seed(self, seed):
        self._set(seed % 2**64, 0)

    def initial_seed(self):
        ask("current_seed", is_refused=False)
        return self._seed

    def get_offset(self):
        ask("get_offset")
        return self._offset

    def get_state(self):
        ask("get_state", is_refused=False)
        return torch.tensor(list(struct.pack("QQ", self._seed, self._offset)), dtype=torch.uint8)

    def set_state(self, state):
        self._set(*struct.unpack("QQ", bytes(state.tolist())))

    def _set(self, seed, offset):
        ask("set_current_seed", is_refused=seed != self._seed)
        if not driver.capture:
            self._seed, self._offset = seed, offset

    def next_stream(self, numbers):
        self._offset += 4 * -(-numbers // 4)
        return torch.Generator().manual_seed(hash((self._seed, self._offset)))


class Graph:
    def __init__(self):
        self.steps = []

    def replay(self):
        for result, kernel in self.steps:
            result.copy_(kernel())


@contextlib.contextmanager
def capturing(graph, stream=None):
    driver.capture, driver.asked = graph, []
    try:
        yield
    finally:
        driver.capture = None
    # Whoever asked may have swallowed the refusal.
    assert not driver.asked, f"a generator was asked for {driver.asked} during the capture"


class Kernels(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        generator = None
        if str(kwargs.get("device")).startswith("cuda"):
            torch.cuda.init()
            index = torch.device(kwargs.pop("device")).index
            if function in (torch.rand, torch.randn):
                generator = torch.cuda.default_generators[
                    driver.current if index is None else index
                ]
        operation = {torch.matmul: "matmul", torch.conv2d: "conv"}.get(function)
        coarse = operation and uses_tf32(operation)

        def kernel():
            numbers = torch.empty(*args).numel() if generator else 0
            stream = {"generator": generator.next_stream(numbers)} if generator else {}
            return function(*(map(as_tf32, args) if coarse else args), **kwargs, **stream)

        result = kernel()
        if driver.capture:
            driver.capture.steps.append((result, kernel))
        return result


def uses_tf32(operation):
    if hasattr(torch._C, "_get_fp32_precision_getter"):
        return torch._C._get_fp32_precision_getter("cuda", operation) == "tf32"
    return (torch.backends.cudnn if operation == "conv" else torch.backends.cuda.matmul).allow_tf32


def as_tf32(tensor):
    # float16 has the same ten bits of mantissa.
    return tensor.half().float() if tensor.dtype is torch.float32 else tensor


def count_devices():
    driver.awake = True
    return DEVICES


def start():
    driver.awake = True
    torch.cuda.default_generators = tuple(Generator() for _ in range(DEVICES))


def set_device(index):
    torch.cuda.init()
    driver.current = index


def properties(device=None):
    torch.cuda.init()
    return SimpleNamespace(name="stand-in", major=9, minor=0)


os.register_at_fork(after_in_child=lambda: setattr(driver, "bad_fork", driver.awake))
vars(torch._C).update(
    _cuda_init=start,
    _cuda_getDeviceCount=count_devices,
    _cuda_getDevice=lambda: driver.current,
    _cuda_setDevice=set_device,
)
vars(torch.cuda).update(
    _cudart=object(),
    _is_in_bad_fork=lambda: driver.bad_fork,
    _device_count_nvml=lambda: DEVICES,
    get_device_properties=properties,
    CUDAGraph=Graph,
    graph=capturing,
    is_current_stream_capturing=lambda: driver.capture is not None,
    Stream=object,
    stream=contextlib.nullcontext,
    synchronize=torch.cuda.init,
)
Kernels().__enter__()

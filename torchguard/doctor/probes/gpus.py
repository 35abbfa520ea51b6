"""Doctor's self-tests on each GPU: seeding repeats, and a blocked TF32 write has no effect."""

from functools import partial

import torch

import torchguard

from .expectations import NotTried, Probes, expect, expect_block
from .seeds import expect_seeding_reproduces

_FIRST_GENERATION_WITH_TF32 = 8


def probes() -> Probes:
    yield "the guard and its API do not start CUDA", _not_started
    for index in range(torch.cuda.device_count()):
        device = f"cuda:{index}"
        yield f"{device}: seed() and seeded() reproduce", partial(expect_seeding_reproduces, device)
        yield f"{device}: a blocked TF32 write changes no matrix product", partial(_tf32, device)


def _not_started() -> None:
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise NotTried("this build of torch has no CUDA, so nothing was tried on a GPU")
    torchguard.seed(6)
    with torchguard.seeded(7), torchguard.flags(default_device="cuda"):
        pass
    expect(not torch.cuda.is_initialized(), "CUDA has started")  # type: ignore[no-untyped-call]
    if not torch.cuda.device_count():
        raise NotTried("torch sees no GPU, so nothing was tried on one")


def _allow_tf32() -> None:
    torch.backends.cuda.matmul.allow_tf32 = True


def _tf32(device: str) -> None:
    if torch.cuda.get_device_capability(device)[0] < _FIRST_GENERATION_WITH_TF32:
        raise NotTried("this GPU has no TF32")
    torchguard.set_flags(cuda_matmul_allow_tf32=False)
    matrix = torch.randn(512, 512, device=device)
    before = torch.matmul(matrix, matrix)
    expect_block("unscoped-flag", _allow_tf32)
    expect(torch.equal(torch.matmul(matrix, matrix), before), "the result changed")
    with torchguard.flags(cuda_matmul_allow_tf32=True):
        inside = torch.matmul(matrix, matrix)
    expect(torch.equal(torch.matmul(matrix, matrix), before), "flags() did not restore the result")
    if torch.equal(inside, before):
        raise NotTried("an allowed write changes none either, as under NVIDIA_TF32_OVERRIDE=0")

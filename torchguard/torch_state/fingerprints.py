"""Short hashes of values and tensors that are the same in every process."""

import hashlib
from zlib import crc32

import torch

from torchguard.torch_state.private.tensors import Unseen, is_bare, memory_of
from torchguard.torch_state.tensor_sums import (
    TensorSum,
    fingerprints,
    form_of,
    in_order,
    readable_parts,
)


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=8).hexdigest()


def quick_digest(tensor: torch.Tensor) -> int | None:
    """Of its contents, shape and type; None if they cannot be read. It differs between devices.

    It never raises, and nothing that watches the program's operations sees it.
    """
    try:
        if is_bare(tensor):
            return crc32(memory_of(tensor), crc32(form_of(tensor.dtype, tensor.shape)))
        with Unseen():
            if (parts := readable_parts(tensor)) is None:
                return None
            found = crc32(b"".join(form_of(tensor.dtype, part.shape) for part in parts))
            if not all(part.is_cpu for part in parts):
                return found ^ int(fingerprints([TensorSum().add(parts)])[0]["digest"], 16)
            for part in parts:
                contiguous = in_order(part)
                found = crc32(memory_of(contiguous), found)
            return found
    except Exception:
        return None

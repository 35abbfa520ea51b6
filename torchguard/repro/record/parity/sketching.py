"""Computes sketches on each tensor's own device, and shakes tensors by one float64 ulp.

Call everything here inside `Unseen`, with tensors that `values_of` gave.
"""

import math
from functools import cache

import torch
from torch import Tensor

from torchguard.repro.protocol.sketches import EPSILON, SUMS
from torchguard.torch_state.private import precision
from torchguard.torch_state.private.tensors import dense_parts

_COLUMNS = 1024
_PIECE = 2**21
_MASKING = 1e30
"""Larger magnitudes stand for minus infinity in masks, and would drown all else."""
_PATTERN = 4099


def values_of(tensor: Tensor) -> Tensor | None:
    """This rank's values, real and dense. None if there are none to read."""
    tensor = precision.local_part(tensor)
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_nested:
        return None
    parts = dense_parts(tensor if tensor.layout is torch.strided else tensor.to_dense())
    return parts[0] if parts and len(parts) == 1 else None


def cleaned(values: Tensor) -> tuple[Tensor, float, bool]:
    """In float64 and without masks; the sum of squares; and whether all were finite."""
    values = values.double()
    norm = torch.linalg.vector_norm(values).item()
    if norm < _MASKING:
        return values, norm**2, True
    kept = torch.where(values.abs() < _MASKING, values, 0.0)
    is_finite = not (values.isnan().any() or values.isposinf().any())
    return kept, torch.linalg.vector_norm(kept).item() ** 2, is_finite


def by_place(values: Tensor) -> list[float]:
    flat, table = values.reshape(-1), _table(values.device)
    rows, rest = divmod(flat.numel(), _COLUMNS)
    if not rows:
        return (flat @ table[:rest]).tolist()
    signs = _signs(2 ** rows.bit_length(), flat.device)
    folded = signs[:rows] @ flat[: rows * _COLUMNS].view(rows, _COLUMNS)
    if rest:
        folded[:rest] += signs[rows] * flat[rows * _COLUMNS :]
    return (folded @ table).tolist()


def buckets_of(initial: Tensor) -> Tensor:
    """For `by_value`: a sum and a sign for each element, by the upper bits of its value."""
    pieces = (
        (piece.float() + 0.0).view(torch.int32)
        for piece in torch.split(initial.reshape(-1), _PIECE)
    )
    hashed = ((bits >> 8).long().mul_(2654435761) >> 27 for bits in pieces)
    return torch.cat([piece.bitwise_and_(2 * SUMS - 1).to(torch.uint8) for piece in hashed])


def by_value(values: Tensor, buckets: Tensor) -> list[float]:
    flat = values.reshape(-1)
    if flat.is_cpu:
        sums = torch.bincount(buckets, flat, 2 * SUMS)
    else:  # There `bincount` has no deterministic kernel.
        sums = flat.new_zeros(2 * SUMS)
        for indices, piece in zip(
            torch.split(buckets, _PIECE), torch.split(flat, _PIECE), strict=True
        ):
            sums.index_add_(0, indices.long(), piece)
    return (sums[:SUMS] - sums[SUMS:]).tolist()


def in_whole(values: Tensor, shape: torch.Size, where: tuple[slice, ...]) -> Tensor:
    """A shard, with zeros for the rest."""
    whole = values.new_zeros(shape)
    if values.numel():
        whole[where] = values
    return whole


def shake(values: Tensor, seed: int, least: float = 0.0) -> None:
    """In place, and alike on every rank. `least` is a size below which an ulp does not shrink."""
    count = values.numel()
    signs = _signs(_PATTERN, values.device).roll(seed).repeat(math.ceil(count / _PATTERN))
    signs = signs[:count].view(values.shape)
    if least:
        # An exact zero among other values is no rounding error, and some optimizers take signs.
        values.add_(signs * values.sign() if values.any() else signs, alpha=EPSILON * least)
    values.addcmul_(values, signs, value=EPSILON)


@cache
def _signs(count: int, device: torch.device) -> Tensor:
    """The same first ones for any count, on any machine and release of torch."""
    with torch.inference_mode(False):
        mixed = torch.arange(1, count + 1, device="cpu")
        for _ in range(3):
            mixed = (mixed * 1540483477) & 0xFFFFFFFF
            mixed ^= mixed >> 15
        return (((mixed >> 16) & 1) * 2 - 1).double().to(device)


@cache
def _table(device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        signs = _signs(2 * _COLUMNS * SUMS, device)[_COLUMNS * SUMS :]
        return signs.view(_COLUMNS, SUMS) / math.sqrt(SUMS)

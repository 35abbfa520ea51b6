"""A fingerprint of many tensors that is computed where they are, and is equal on every device.

The elements of all the tensors stand in one line, which is folded into pages of rows. The digest is
the wrapping sum of their bits, each times odd weights for its column, row and page. Integer
sums are exact in any order, so the line may be cut into whatever pieces suit a device.
"""

import hashlib
import math
import struct
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from torchguard.model.trace import Fingerprint
from torchguard.torch_state.private.tensors import Unseen, dense_parts, memory_of

_COLUMNS, _ROWS = 1024, 4096
_PAGE = _COLUMNS * _ROWS
_CPU_PIECE = 2**18
"""Stays in the cache. A device takes a page at a time."""
_SUMS = 8
_FEWEST_SKETCHED = 64
"""The sums of fewer values would tell too much about them."""
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int32}
_MASK = 2**64 - 1


class _Weights(NamedTuple):
    columns: Any
    wide_columns: Any
    """For the two words of each 8-byte element."""
    rows: Any
    column_signs: Any
    row_signs: Any


def _odd_numbers(name: str, count: int) -> list[int]:
    noise = hashlib.shake_128(name.encode()).digest(8 * count)
    return [number | 1 for number in struct.unpack(f"<{count}q", noise)]


@cache
def _weights(device: torch.device | None) -> _Weights:
    """For numpy if there is no device."""
    sizes = (_COLUMNS, 2 * _COLUMNS, _ROWS, _COLUMNS, _ROWS)
    tables = [_odd_numbers(str(index), size) for index, size in enumerate(sizes)]
    signs = [[math.copysign(1, number) for number in table] for table in tables[3:]]
    if device is None:
        array = sys.modules["numpy"].array
        return _Weights(*(array(t, "i8") for t in tables[:3]), *(array(s, "f4") for s in signs))
    return _Weights(
        *(torch.tensor(table, dtype=torch.int64, device=device) for table in tables[:3]),
        *(torch.tensor(table, dtype=torch.float32, device=device) for table in signs),
    )


class TensorSum:
    """`add` never waits for a device, and keeps no tensor. `fingerprints` reads the results."""

    def __init__(self, sketch: Literal["sums", "mean"] | None = None) -> None:
        self.has_values = False
        self._sketch = sketch
        self._forms = hashlib.blake2b(digest_size=8)
        self._position = self._floats = self._total = 0
        self._sums = [0.0] * (1 if sketch == "mean" else _SUMS)
        self._unread: dict[torch.device, tuple[Tensor, Tensor]] = {}

    def add(self, tensors: Iterable[Tensor | None]) -> "TensorSum":
        with Unseen():
            forms: list[object] = []
            parts: list[Tensor] = []
            for tensor in tensors:
                found = None if tensor is None else readable_parts(tensor)
                forms.append(found and [(part.dtype, *part.shape) for part in found])
                parts += found or ()
            self._forms.update("".join(map(repr, forms)).encode())
            self.add_parts(parts)
        return self

    def add_parts(self, parts: list[Tensor]) -> None:
        """Of dense tensors, inside `Unseen`."""
        piece: list[Tensor] = []
        kind, size, room = None, 0, 0
        for part in parts:
            self.has_values = True
            flat, left = part.reshape(-1), part.numel()
            while left:
                if size == room or kind != (part.dtype, part.device):
                    self._add_piece(piece, size)
                    most = _CPU_PIECE if part.is_cpu else _PAGE
                    piece, kind = [], (part.dtype, part.device)
                    size, room = 0, most - self._position % most
                taken = min(left, room - size)
                piece.append(flat if taken == left else flat[:taken])
                flat = flat if taken == left else flat[taken:]
                size, left = size + taken, left - taken
        self._add_piece(piece, size)

    def _add_piece(self, piece: list[Tensor], size: int) -> None:
        if not size:
            return
        page, place = divmod(self._position, _PAGE)
        row, column = divmod(place, _COLUMNS)
        self._position += size
        first = piece[0]
        dtype, word = first.dtype, _WORDS[first.element_size()]
        if dtype not in (torch.float32, torch.int64, torch.bfloat16):
            # `cat` lacks some of the rarer types.
            piece = [part.contiguous().view(_same_size(part)) for part in piece]
        zeros = piece[0].new_zeros(_COLUMNS)
        grid = torch.cat([zeros[:column], *piece, zeros[: -(column + size) % _COLUMNS]])
        grid = grid.view(dtype).view(-1, _COLUMNS)
        rows = slice(row, row + grid.shape[0])
        factor = _odd_numbers(f"page {page}", 1)[0]
        is_sketched = bool(self._sketch) and dtype.is_floating_point and first.element_size() > 1
        self._floats += size * is_sketched
        if first.is_cpu and sys.modules.get("numpy"):
            total, sums = self._with_numpy(grid, rows, is_sketched)
            self._count(total * factor, sums, self._sign(factor))
            return
        total, sums = self._with_torch(grid, grid.view(word), rows, is_sketched)
        total, sums = total * factor, sums * self._sign(factor)
        if earlier := self._unread.get(first.device):
            total, sums = total + earlier[0], sums + earlier[1]
        self._unread[first.device] = total, sums

    def _sign(self, factor: int) -> int:
        return -1 if factor < 0 and self._sketch == "sums" else 1

    def _with_torch(self, grid: Tensor, words: Tensor, rows: slice, is_sketched: bool) -> Any:
        weights = _weights(grid.device)
        columns = weights.columns if words.shape == grid.shape else weights.wide_columns
        total = ((words * columns).sum(1) * weights.rows[rows]).sum()
        if not is_sketched:
            return total, weights.row_signs.new_zeros(len(self._sums))
        if self._sketch == "mean":
            return total, grid.float().sum().view(1)
        # No matrix product: TF32 would blur it, and deterministic mode may refuse it.
        folded = (grid * weights.row_signs[rows, None]).sum(0) * weights.column_signs
        return total, folded.view(-1, _SUMS).sum(0).float()

    def _with_numpy(self, grid: Tensor, rows: slice, is_sketched: bool) -> Any:
        """Three times as fast as torch, which first widens every word."""
        numpy, weights, width = sys.modules["numpy"], _weights(None), grid.element_size()
        columns = weights.wide_columns if width == 8 else weights.columns
        words = numpy.frombuffer(memory_of(grid), f"i{min(width, 4)}").reshape(-1, len(columns))
        total = int(numpy.einsum("ij,j->i", words, columns).dot(weights.rows[rows]))
        if not is_sketched:
            return total, []
        floats = grid.float()
        values = numpy.frombuffer(memory_of(floats), "f4").reshape(-1, _COLUMNS)
        if self._sketch == "mean":
            return total, [float(numpy.einsum("ij->", values))]
        folded = numpy.einsum("i,ij->j", weights.row_signs[rows], values).reshape(-1, _SUMS)
        signs = weights.column_signs.reshape(-1, _SUMS)
        return total, numpy.einsum("ij,ij->j", folded, signs).tolist()

    def _count(self, total: int, sums: Sequence[float], sign: int = 1) -> None:
        self._total = (self._total + total) & _MASK
        for index, value in enumerate(sums):
            self._sums[index] += sign * value

    def _fingerprint(self) -> Fingerprint:
        digest = self._forms.copy()
        digest.update(self._total.to_bytes(8, "little"))
        found: Fingerprint = {"digest": digest.hexdigest()}
        if self._floats and all(map(math.isfinite, self._sums)):
            if self._sketch == "mean":
                found["sketch"] = [self._sums[0] / self._floats]
            elif self._floats >= _FEWEST_SKETCHED:
                found["sketch"] = [float(f"{value:.9g}") for value in self._sums]
        return found


def fingerprints(groups: Sequence[TensorSum]) -> list[Fingerprint]:
    """With one transfer to the host for all of them."""
    unread = [(group, *pair) for group in groups for pair in group._unread.values()]
    if unread:
        with Unseen():
            packed = [torch.cat([t.view(1), s.view(torch.int32).long()]) for _, t, s in unread]
            home = next((p.device for p in packed if not p.is_cpu), packed[0].device)
            away = [p.to(home) for p in packed if not p.is_cpu]
            fetched = iter(_to_host(torch.cat(away)) if away else ())
            for (group, _, _), numbers in zip(unread, packed, strict=True):
                here = numbers.is_cpu
                total, *bits = (
                    numbers.tolist() if here else [next(fetched) for _ in range(len(numbers))]
                )
                count = len(bits)
                group._count(total, struct.unpack(f"{count}f", struct.pack(f"{count}i", *bits)))
                group._unread.clear()
    return [group._fingerprint() for group in groups]


def _to_host(numbers: Tensor) -> list[int]:
    return numbers.tolist()


def readable_parts(tensor: Tensor) -> list[Tensor] | None:
    """As `dense_parts`, but it never raises, and leaves a graph that is being captured alone."""
    try:
        if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
            return None
        return dense_parts(tensor)
    except Exception:  # A subclass may refuse anything.
        return None


def _same_size(tensor: Tensor) -> torch.dtype:
    return torch.int64 if tensor.element_size() == 8 else _WORDS[tensor.element_size()]

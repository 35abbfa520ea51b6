"""Hashes many tensors on their own device, with the same result on every device.

The elements of all the tensors stand in one line, which is folded into pages of rows. The digest is
the wrapping sum of their bits, each times odd weights for its column, row and page. Integer
sums are exact in any order, so the line may be cut into whatever pieces suit a device.
"""

import hashlib
import math
import struct
import sys
import threading
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import groupby, islice
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from torchguard.model.fingerprint import Fingerprint
from torchguard.torch_state.private.tensors import Unseen, dense_parts, is_bare, memory_of

_COLUMNS, _ROWS = 1024, 4096
_PAGE = _COLUMNS * _ROWS
_HOST_PIECE = 2**18
"""Stays in the cache. A device takes a page at a time."""
_SUMS = 8
_FEWEST_SKETCHED = 64
"""The sums of fewer values would tell too much about them."""
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SKETCHED = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_ZEROS = memoryview(bytes(8 * _COLUMNS))


class _Weights(NamedTuple):
    columns: Any
    wide_columns: Any
    """For the two words of each 8-byte element. As one word, two changes of sign would cancel."""
    rows: Any
    column_signs: Any
    row_signs: Any


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.memory = memoryview(bytearray(8 * _HOST_PIECE))


@cache
def _scratch() -> _Scratch:
    return _Scratch()


def _odd_numbers(name: str, count: int) -> list[int]:
    noise = hashlib.shake_128(name.encode()).digest(8 * count)
    return [number | 1 for number in struct.unpack(f"<{count}q", noise)]


@cache
def _page_weight(page: int) -> int:
    return _odd_numbers(f"page {page}", 1)[0]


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


@lru_cache(maxsize=4096)
def form_of(dtype: torch.dtype, shape: tuple[int, ...]) -> bytes:
    return repr((dtype, *shape)).encode()


class TensorSum:
    """`add` never waits for a device, and keeps no tensor. `fingerprints` reads the results."""

    def __init__(self, sketch: Literal["sums", "mean"] | None = None) -> None:
        self.has_values = False
        self._sketch = sketch
        self._forms = hashlib.blake2b(digest_size=8)
        self._position = self._floats = self._total = 0
        self._sums = [0.0] * (1 if sketch == "mean" else _SUMS)
        self._unread: dict[torch.device, tuple[Tensor, Tensor]] = {}

    @property
    def can_be_read(self) -> bool:
        """A transfer would spoil a graph that is being captured."""
        on_gpu = any(device.type == "cuda" for device in self._unread)
        return not (on_gpu and torch.cuda.is_current_stream_capturing())

    def add(self, tensors: Iterable[Tensor | None]) -> "TensorSum":
        with Unseen():
            parts: list[Tensor] = []
            for tensor in tensors:
                found = None if tensor is None else readable_parts(tensor)
                if found is None:
                    self._forms.update(b"none")
                for part in found or ():
                    self._forms.update(form_of(part.dtype, part.shape))
                    parts.append(part)
            self.has_values |= bool(parts)
            for (dtype, device), run in groupby(parts, lambda part: (part.dtype, part.device)):
                if device.type == "cpu" and sys.modules.get("numpy"):
                    self._add_with_numpy(run, dtype)
                else:
                    self._add_with_torch(run)
        return self

    def _place(self, size: int, dtype: torch.dtype) -> tuple[slice, int, int]:
        """For the next elements: their rows, their page's weight, and their sketch's sign or 0."""
        page, start = divmod(self._position, _PAGE)
        self._position += size
        rows, weight = slice(start // _COLUMNS, -(-(start + size) // _COLUMNS)), _page_weight(page)
        if not self._sketch or dtype not in _SKETCHED:
            return rows, weight, 0
        self._floats += size
        return rows, weight, -1 if weight < 0 and self._sketch == "sums" else 1

    def _add_with_torch(self, parts: Iterable[Tensor]) -> None:
        piece: list[Tensor] = []
        size = 0
        for part in parts:
            flat = part.contiguous().view(-1)
            while flat.numel() >= (room := _PAGE - self._position % _PAGE - size):
                self._sum_with_torch([*piece, flat[:room]], size + room)
                piece, size, flat = [], 0, flat[room:]
            piece.append(flat)
            size += flat.numel()
        if size:
            self._sum_with_torch(piece, size)

    def _sum_with_torch(self, piece: list[Tensor], size: int) -> None:
        dtype, device, column = piece[0].dtype, piece[0].device, self._position % _COLUMNS
        if dtype not in _SKETCHED:  # `cat` lacks some of the rarer types.
            piece = [part.view(_INTEGERS[dtype.itemsize]) for part in piece]
        zeros = piece[0].new_zeros(_COLUMNS)
        grid = torch.cat([zeros[:column], *piece, zeros[: -(column + size) % _COLUMNS]])
        grid, weights = grid.view(-1, _COLUMNS), _weights(device)
        rows, weight, sign = self._place(size, dtype)
        words = grid.view(_INTEGERS[min(dtype.itemsize, 4)])
        columns = weights.wide_columns if dtype.itemsize == 8 else weights.columns
        total = ((words * columns).sum(1) * weights.rows[rows]).sum() * weight
        if not sign:
            sums = weights.row_signs.new_zeros(len(self._sums))
        elif self._sketch == "mean":
            sums = grid.float().sum().view(1)
        else:
            # No matrix product: TF32 would blur it, and deterministic mode may refuse it.
            folded = (grid * weights.row_signs[rows, None]).sum(0) * weights.column_signs
            sums = folded.view(-1, _SUMS).sum(0).float() * sign
        if earlier := self._unread.get(device):
            total, sums = total + earlier[0], sums + earlier[1]
        self._unread[device] = total, sums

    def _add_with_numpy(self, parts: Iterable[Tensor], dtype: torch.dtype) -> None:
        """Several times as fast as torch, which would first widen every word."""
        scratch, width = _scratch().memory, dtype.itemsize
        # The scratch memory stands for a stretch of the line. These count its bytes.
        start = end = self._position % _HOST_PIECE * width
        for part in parts:
            in_order = part.contiguous()
            source = memory_of(in_order)
            while len(source) >= (room := _HOST_PIECE * width - end):
                scratch[end : end + room], source = source[:room], source[room:]
                self._sum_with_numpy(scratch, start, end + room, dtype)
                start = end = 0
            scratch[end : end + len(source)] = source
            end += len(source)
        if end > start:
            self._sum_with_numpy(scratch, start, end, dtype)

    def _sum_with_numpy(self, memory: memoryview, start: int, end: int, dtype: torch.dtype) -> None:
        numpy, weights, width = sys.modules["numpy"], _weights(None), dtype.itemsize
        before, after = start % (_COLUMNS * width), -end % (_COLUMNS * width)
        memory[start - before : start], memory[end : end + after] = _ZEROS[:before], _ZEROS[:after]
        grid = memory[start - before : end + after]
        rows, weight, sign = self._place((end - start) // width, dtype)
        columns = weights.wide_columns if width == 8 else weights.columns
        words = numpy.frombuffer(grid, f"i{min(width, 4)}").reshape(-1, len(columns))
        self._total += int(numpy.einsum("ij,j->i", words, columns).dot(weights.rows[rows])) * weight
        if not sign:
            return
        if dtype is not torch.float32:
            floats = torch.frombuffer(grid, dtype=dtype).float()
            grid = memory_of(floats)
        values = numpy.frombuffer(grid, "f4").reshape(-1, _COLUMNS)
        if self._sketch == "mean":
            self._add_sums([float(numpy.einsum("ij->", values))])
        else:
            folded = numpy.einsum("i,ij->j", weights.row_signs[rows], values).reshape(-1, _SUMS)
            sums = numpy.einsum("ij,ij->j", folded, weights.column_signs.reshape(-1, _SUMS))
            self._add_sums([sign * value for value in sums.tolist()])

    def _add_sums(self, sums: Iterable[float]) -> None:
        self._sums = [old + new for old, new in zip(self._sums, sums, strict=True)]

    def _fingerprint(self) -> Fingerprint:
        digest = self._forms.copy()
        digest.update((self._total % 2**64).to_bytes(8, "little"))
        found: Fingerprint = {"digest": digest.hexdigest()}
        if self._floats and all(map(math.isfinite, self._sums)):
            if self._sketch == "mean":
                found["sketch"] = [self._sums[0] / self._floats]
            elif self._floats >= _FEWEST_SKETCHED:
                found["sketch"] = [float(f"{value:.9g}") for value in self._sums]
        return found


def fingerprints(groups: Sequence[TensorSum]) -> list[Fingerprint]:
    """With one transfer to the host for all of them."""
    unread = [(group, *group._unread.pop(d)) for group in groups for d in list(group._unread)]
    if unread:
        unread.sort(key=lambda entry: entry[1].is_cpu)
        with Unseen():
            packed = [torch.cat([t.view(1), s.view(torch.int32).long()]) for _, t, s in unread]
            away = [part.to(packed[0].device) for part in packed if not part.is_cpu]
            here = [number for part in packed if part.is_cpu for number in part.tolist()]
            numbers = iter((torch.cat(away).tolist() if away else []) + here)
        for group, _, _ in unread:
            count = len(group._sums)
            group._total += next(numbers)
            bits = struct.pack(f"{count}i", *islice(numbers, count))
            group._add_sums(struct.unpack(f"{count}f", bits))
    return [group._fingerprint() for group in groups]


def readable_parts(tensor: Tensor) -> list[Tensor] | None:
    """As `dense_parts`, but it never raises, and leaves a graph that is being captured alone."""
    try:
        if is_bare(tensor):
            return [tensor]
        if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
            return None
        return dense_parts(tensor)
    except Exception:  # A subclass may refuse anything.
        return None

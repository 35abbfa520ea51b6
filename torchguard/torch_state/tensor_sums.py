"""Hashes many tensors on their own device, in any order, with the same result on every device.

A tensor's bytes are cut into rows of 64-bit words. Its hash is the wrapping sum of the words and of
their upper halves, each times odd weights for its column, row and page. Integer sums are exact in
any order, so many tensors share one grid, of whatever size suits the device.
"""

import hashlib
import math
import struct
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, islice, repeat
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from torchguard.model.fingerprint import Fingerprint
from torchguard.torch_state.private.tensors import Unseen, dense_parts, is_bare, memory_of

_ROW, _PAGE = 1024, 2**14
"""Bytes in a row, and rows in a page. A device's grid is a page."""
_HOST_ROWS = 512
"""A grid that stays in the cache."""
_SUMS = 8
_FEWEST_SKETCHED = 64
"""The sums of fewer values would tell too much about them."""
_MOST_UNREAD = 4096
_MOST_EXPANDED = 2**26
_SKETCHED = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_ZEROS = memoryview(bytes(_ROW))
_MASK = 2**64 - 1

_Span: TypeAlias = tuple[int, int]
"""Where some rows begin in the tables of weights, and how many they are."""


class _Weights(NamedTuple):
    columns: Any
    upper_columns: Any
    """In a whole word alone, two changes of the sign bit would cancel."""
    rows: Any
    column_signs: Any
    row_signs: Any


class _Hash:
    """Of one tensor."""

    __slots__ = ("form", "name", "total")

    def __init__(self, name: str, form: int) -> None:
        self.name, self.form, self.total = name, form, 0


class _Piece(NamedTuple):
    """The bytes of a tensor that lie in one grid."""

    owner: _Hash
    tensor: Tensor
    start: int
    end: int
    span: _Span
    weight: int


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.bytes = sys.modules["numpy"].empty(_HOST_ROWS * _ROW, "u1")
        self.memory = memoryview(self.bytes)


@cache
def _scratch() -> _Scratch:
    return _Scratch()


def _odd_numbers(name: str, count: int) -> list[int]:
    noise = hashlib.shake_128(name.encode()).digest(8 * count)
    return [number | 1 for number in struct.unpack(f"<{count}q", noise)]


@cache
def _page_weight(part: int, page: int) -> int:
    return _odd_numbers(f"page {part} {page}", 1)[0]


@cache
def _weights(device: torch.device | None) -> _Weights:
    """For numpy if there is no device."""
    sizes = (_ROW // 8, _ROW // 8, 2 * _PAGE, _ROW // 2, 2 * _PAGE)
    tables = [_odd_numbers(str(index), size) for index, size in enumerate(sizes)]
    signs = [[math.copysign(1, number) for number in table] for table in tables[3:]]
    if device is None:
        array = sys.modules["numpy"].array
        return _Weights(*(array(t, "i8") for t in tables[:3]), *(array(s, "f4") for s in signs))
    return _Weights(
        *(torch.tensor(table, dtype=torch.int64, device=device) for table in tables[:3]),
        *(torch.tensor(table, dtype=torch.float32, device=device) for table in signs),
    )


@lru_cache(maxsize=256)
def _host_layout(spans: tuple[_Span, ...]) -> tuple[Any, Any, Any]:
    """The weights and signs of a grid's rows, and where its pieces begin."""
    numpy, weights = sys.modules["numpy"], _weights(None)
    rows, signs = (
        numpy.concatenate([table[first : first + count] for first, count in spans])
        for table in (weights.rows, weights.row_signs)
    )
    return rows, signs, numpy.array([0, *accumulate(count for _, count in spans[:-1])])


@lru_cache(maxsize=4096)
def form_of(dtype: torch.dtype, shape: tuple[int, ...]) -> bytes:
    return repr((dtype, *shape)).encode()


def _number(text: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


@lru_cache(maxsize=4096)
def _form_number(dtype: torch.dtype, shape: tuple[int, ...], earlier: int) -> int:
    return _number(form_of(dtype, shape) + earlier.to_bytes(8))


def _mixed(number: int) -> int:
    """Without this, a value could move from one tensor to its twin unnoticed."""
    number &= _MASK
    number = (number ^ number >> 32) * 0x9E3779B97F4A7C15 & _MASK
    return (number ^ number >> 29) * 0xD1342543DE82EF95 & _MASK


class TensorSum:
    """`add` keeps no tensor, and seldom waits for a device. `fingerprints` reads the results."""

    def __init__(self, sketch: Literal["sums", "mean"] | None = None) -> None:
        self.has_values = False
        self.has_unreadable = False
        self._sketch = sketch
        self._floats = self._forms = 0
        self._sums = [0.0] * (1 if sketch == "mean" else _SUMS)
        self._by_name: dict[str, int] = {}
        self._hashes: list[_Hash] = []
        self._unread: list[tuple[Tensor, list[tuple[_Hash, int]]]] = []

    @property
    def can_be_read(self) -> bool:
        """A transfer would spoil a graph that is being captured."""
        on_gpu = any(packed.is_cuda for packed, _ in self._unread)
        return not (on_gpu and torch.cuda.is_current_stream_capturing())

    def add(
        self,
        tensors: Iterable[Tensor | None],
        names: Iterable[str] | None = None,
        places: Iterable[int] | None = None,
    ) -> "TensorSum":
        """Neither order nor `names` count in the digest. Where order matters, give `places`."""
        if len(self._hashes) > _MOST_UNREAD and self.can_be_read:
            _read([self])
        with Unseen():
            kinds: dict[tuple[torch.dtype, torch.device], list[tuple[_Hash, int, Tensor]]] = {}
            for tensor, name, place in zip(
                tensors, names or repeat(""), places or repeat(0), strict=False
            ):
                parts = None if tensor is None else readable_parts(tensor)
                self.has_unreadable |= tensor is not None and parts is None
                if parts:
                    self.has_values = True
                    self._hashes.append(owner := _Hash(name, place))
                    for index, part in enumerate(parts):
                        owner.form = _form_number(part.dtype, part.shape, owner.form)
                        kinds.setdefault((part.dtype, part.device), []).append((owner, index, part))
            for (dtype, device), members in kinds.items():
                with_numpy = device.type == "cpu" and sys.modules.get("numpy")
                add = self._add_with_numpy if with_numpy else self._add_with_torch
                is_sketched = bool(self._sketch) and dtype in _SKETCHED
                for grid in _grids(members, _HOST_ROWS if with_numpy else _PAGE):
                    add(grid, dtype, is_sketched)
                    if is_sketched:
                        self._floats += sum(p.end - p.start for p in grid) // dtype.itemsize
        return self

    def absorb(self, other: "TensorSum") -> None:
        """As if its tensors had been added here too."""
        _read([other])
        self.has_values |= other.has_values
        self._forms += other._forms
        if self._sketch:
            self._floats += other._floats
            self._add_sums(other._sums)
        for name, number in other._by_name.items():
            self._by_name[name] = self._by_name.get(name, 0) + number

    def parts(self) -> dict[str, int]:
        """A hash for each name."""
        _read([self])
        return {name: number & _MASK for name, number in self._by_name.items()}

    def _add_with_torch(self, pieces: list[_Piece], dtype: torch.dtype, is_sketched: bool) -> None:
        weights, stretches = _weights(pieces[0].tensor.device), list[Tensor]()
        zeros = pieces[0].tensor.new_zeros(_ROW, dtype=torch.uint8)
        for piece in pieces:
            flat = piece.tensor.as_strided((piece.tensor.numel(),), (1,))
            stretches += flat.view(torch.uint8)[piece.start : piece.end], zeros[: -piece.end % _ROW]
        grid = torch.cat(stretches).view(-1, _ROW)
        spans = [slice(first, first + count) for first, count in (p.span for p in pieces)]
        words = grid.view(torch.int64)
        rows = (words * weights.columns).sum(1)
        rows += (((words >> 32) & 0xFFFFFFFF) * weights.upper_columns).sum(1)
        running = (rows * torch.cat([weights.rows[span] for span in spans])).cumsum(0)
        ends = [running[end - 1 : end] for end in accumulate(p.span[1] for p in pieces)]
        if not is_sketched:
            sums = weights.row_signs.new_zeros(len(self._sums))
        elif self._sketch == "mean":
            sums = grid.view(dtype).float().sum().view(1)
        else:
            # No matrix product: TF32 would blur it, and deterministic mode may refuse it.
            signs = torch.cat([weights.row_signs[span] for span in spans])
            folded = (grid.view(dtype) * signs[:, None]).sum(0)
            sums = (folded * weights.column_signs[: len(folded)]).view(-1, _SUMS).sum(0).float()
        packed = torch.cat([*ends, sums.view(torch.int32).long()])
        self._unread.append((packed, [(piece.owner, piece.weight) for piece in pieces]))

    def _add_with_numpy(self, pieces: list[_Piece], dtype: torch.dtype, is_sketched: bool) -> None:
        """Several times as fast as torch, which would write out every product."""
        numpy, weights, scratch = sys.modules["numpy"], _weights(None), _scratch()
        memory, size = scratch.memory, 0
        for _, tensor, start, end, _, _ in pieces:
            memory[size : size + end - start] = memory_of(tensor)[start:end]
            size += end - start
            if padding := -size % _ROW:
                memory[size : size + padding] = _ZEROS[:padding]
                size += padding
        row_weights, row_signs, starts = _host_layout(tuple([piece.span for piece in pieces]))
        grid = scratch.bytes[:size].reshape(-1, _ROW)
        if is_sketched:
            self._sketch_with_numpy(grid, dtype, row_signs)
        words, unsigned = grid.view("i8"), grid.view("u8")
        rows = numpy.einsum("ij,j->i", words, weights.columns)
        unsigned >>= 32
        rows += numpy.einsum("ij,j->i", words, weights.upper_columns)
        rows *= row_weights
        for piece, total in zip(pieces, numpy.add.reduceat(rows, starts).tolist(), strict=True):
            piece.owner.total += total * piece.weight

    def _sketch_with_numpy(self, grid: Any, dtype: torch.dtype, row_signs: Any) -> None:
        numpy = sys.modules["numpy"]
        if dtype is torch.float32:
            values = grid.view("f4")
        else:
            floats = torch.frombuffer(grid, dtype=dtype).float()
            values = numpy.frombuffer(memory_of(floats), "f4").reshape(len(grid), -1)
        if self._sketch == "mean":
            self._add_sums([float(numpy.einsum("ij->", values))])
        else:
            folded = numpy.einsum("i,ij->j", row_signs, values).reshape(-1, _SUMS)
            signs = _weights(None).column_signs[: folded.size].reshape(-1, _SUMS)
            self._add_sums(numpy.einsum("ij,ij->j", folded, signs).tolist())

    def _add_sums(self, sums: Iterable[float]) -> None:
        self._sums = [old + new for old, new in zip(self._sums, sums, strict=True)]

    def _fingerprint(self) -> Fingerprint:
        found: Fingerprint = {
            "digest": f"{sum(self._by_name.values()) & _MASK:016x}",
            "form": f"{self._forms & 0xFFFFFFFF:08x}",
        }
        if not all(map(math.isfinite, self._sums)):
            found["finite"] = False
        elif self._floats and self._sketch == "mean":
            found["sketch"] = [self._sums[0] / self._floats]
        elif self._floats >= _FEWEST_SKETCHED:
            found["sketch"] = [float(f"{value:.9g}") for value in self._sums]
        return found


def _grids(members: list[tuple[_Hash, int, Tensor]], height: int) -> Iterator[list[_Piece]]:
    grid: list[_Piece] = []
    room = height
    for owner, index, part in members:
        tensor = in_order(part)
        size, row = tensor.nbytes, 0
        while row * _ROW < size:
            page, first = divmod(row, _PAGE)
            count = min(-(-size // _ROW) - row, _PAGE - first, room)
            # Each form and page starts elsewhere in the tables, so that their sketches are apart.
            span = first + (owner.form + page * 7919) % _PAGE, count
            end = min(size, (row + count) * _ROW)
            grid.append(_Piece(owner, tensor, row * _ROW, end, span, _page_weight(index, page)))
            row, room = row + count, room - count
            if not room:
                yield grid
                grid, room = [], height
    if grid:
        yield grid


def _read(groups: Sequence[TensorSum]) -> None:
    """With one transfer to the host for all of them."""
    if unread := [(group, *entry) for group in groups for entry in group._unread]:
        unread.sort(key=lambda entry: entry[1].is_cpu)
        with Unseen():
            packed = [entry[1] for entry in unread]
            away = [part.to(packed[0].device) for part in packed if not part.is_cpu]
            here = [number for part in packed if part.is_cpu for number in part.tolist()]
            numbers = iter((torch.cat(away).tolist() if away else []) + here)
        for group, _, owners in unread:
            before, count = 0, len(group._sums)
            for (owner, weight), running in zip(owners, numbers, strict=False):
                owner.total += (running - before) * weight
                before = running
            bits = struct.pack(f"{count}i", *islice(numbers, count))
            group._add_sums(struct.unpack(f"{count}f", bits))
    for group in groups:
        by_name = group._by_name
        for each in group._hashes:
            group._forms += each.form
            by_name[each.name] = by_name.get(each.name, 0) + _mixed(each.total + each.form)
        group._unread, group._hashes = [], []


def fingerprints(groups: Sequence[TensorSum]) -> list[Fingerprint]:
    _read(groups)
    return [group._fingerprint() for group in groups]


def in_order(part: Tensor) -> Tensor:
    """A contiguous copy, if it needs one. What a large tensor only repeats is left out."""
    if part.is_contiguous():
        return part
    if part.nbytes > _MOST_EXPANDED:
        steps = part.stride()
        part = part.as_strided(
            [n if s else 1 for n, s in zip(part.shape, steps, strict=True)], steps
        )
    return part.contiguous()


@cache
def _wraps_around(device: torch.device) -> bool:
    """Whether 64-bit products and sums overflow there as on the CPU. Few devices promise it."""
    if device.type in ("cpu", "cuda"):
        return True
    numbers = torch.tensor(_odd_numbers("probe", 1024), device="cpu")
    try:
        here, there = (int((n.int() * n).sum()) for n in (numbers, numbers.to(device)))
    except (RuntimeError, TypeError):
        return False
    return here == there


def readable_parts(tensor: Tensor) -> list[Tensor] | None:
    """As `dense_parts`, but it never raises, and leaves a graph that is being captured alone."""
    try:
        if is_bare(tensor):
            return [tensor]
        if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
            return None
        parts = dense_parts(tensor)
        return parts and [part if _wraps_around(part.device) else part.cpu() for part in parts]
    except Exception:  # A subclass may refuse anything.
        return None

"""Digests of Python's values, equal in every process, at a bounded cost and without their code."""

import marshal
import sys
from collections import UserDict, deque
from contextlib import suppress
from itertools import chain, islice
from pathlib import PurePath
from typing import Any
from zlib import crc32

import torch

from torchguard.guard.attribution.live_objects import (
    MISSING,
    attribute,
    class_attribute,
    contents,
    own_attributes,
)
from torchguard.process.unpatched import os
from torchguard.repro.protocol.watch import Tag
from torchguard.repro.record.watch.memory import TensorMemory
from torchguard.torch_state import private
from torchguard.torch_state.generators import checksum
from torchguard.torch_state.tensor_sums import form_of

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice})
_BY_NAME = (torch.dtype, torch.device, torch.Size)
_SEQUENCES = (list, tuple, deque)
_COMMON = 100_000
_DEPTH = 8
_PARTS = 32
_GENERATOR_COST = 16
_BYTES_A_UNIT, _ITEMS_A_UNIT = 2048, 16
"""A unit of work takes about a microsecond."""


class Digester:
    """Its `work` runs down. Past that, large values get a partial digest, or none."""

    def __init__(self, memory: TensorMemory, work: int) -> None:
        self.work = work
        self._memory = memory
        self._is_partial = self._is_record = False

    def digest(self, value: Any, *, ordered: bool = True) -> str | None:
        kind = type(value)
        if kind in _PLAIN or issubclass(kind, PurePath):
            return plain_digest(value) if self._afford(_cost_of_text(value)) else None
        if (state := generator_state(value)) is not None:
            return state
        if issubclass(kind, torch.Tensor):
            return self._tensor(value)
        self._is_partial = self._is_record = False
        if issubclass(kind, set | frozenset):
            members = [self._number(each, 1) for each in islice(value, self.work + 64)]
            content = crc32(marshal.dumps(sorted(members), 2))
            if not self._is_partial and len(members) == len(value):
                order = crc32(marshal.dumps(members, 2)) if ordered else 0
                return f"{Tag.SET}{content:x}:{order:x}"
            return None
        number = self._number(value, 0)
        if self._is_partial:
            return f"{Tag.PARTIAL}{number:x}" if number else None
        return f"{Tag.RECORD if self._is_record else Tag.EXACT}{number:x}"

    def _tensor(self, tensor: Any) -> str | None:
        digest = self._memory.read(tensor, digest=False)[0]
        with private.native.DisableTorchFunction():
            cost = 8 if digest else tensor.numel() * tensor.element_size() // _BYTES_A_UNIT
        return self._memory.read(tensor)[0] if self._afford(cost) else None

    def _afford(self, cost: int) -> bool:
        if cost > max(self.work, 8):
            return False
        self.work = max(self.work - cost - 2, 0)
        return True

    def _number(self, value: Any, depth: int) -> int:
        """0 for a value that says nothing."""
        kind, numpy = type(value), sys.modules.get("numpy")
        if kind in _PLAIN or issubclass(kind, (*_BY_NAME, PurePath)):
            if self._afford(_cost_of_text(value)):
                return crc32(_text(value))
        elif issubclass(kind, torch.Tensor):
            if digest := self._tensor(value):
                return crc32(digest.encode())
        elif numpy and issubclass(kind, numpy.ndarray | numpy.generic):
            if value.dtype.hasobject and self._afford(value.size):
                return self._number(value.tolist(), depth)
            if not value.dtype.hasobject and self._afford(value.nbytes // _BYTES_A_UNIT):
                # As of the tensor that it may become, so that the one leads to the other.
                dtype = vars(torch).get(value.dtype.name, value.dtype.name)
                return crc32(value.tobytes(), crc32(form_of(dtype, value.shape)))
        elif kind is getattr(sys.modules.get("numpy.random"), "SeedSequence", None):
            return crc32(ascii((value.entropy, value.spawn_key)).encode())
        elif depth < _DEPTH and (number := self._container(value, depth)) is not None:
            return number
        elif self.work >= _GENERATOR_COST and (number := checksum(value)) is not None:
            self.work -= _GENERATOR_COST
            return number
        self._is_partial = True
        return 0

    def _container(self, value: Any, depth: int) -> int | None:
        kind = type(value)
        if issubclass(kind, UserDict):
            return self._number(own_attributes(value).get("data"), depth)
        if issubclass(kind, set | frozenset):
            if not self._afford(len(value)):
                return None
            return 1 + sum(self._number(each, depth + 1) for each in list(value))
        if issubclass(kind, dict):
            size = 2 * dict.__len__(value)
            items: Any = chain.from_iterable(dict.items(value))
        elif base := next((each for each in _SEQUENCES if issubclass(kind, each)), None):
            size, items = base.__len__(value), base.__iter__(value)
        else:
            return None
        self._is_record = self._is_record or _is_record(value)
        if size > _ITEMS_A_UNIT and self._afford(size // _ITEMS_A_UNIT):
            items = list(items)
            with suppress(ValueError):
                if _PLAIN.issuperset(map(type, items)):
                    return crc32(marshal.dumps(items, 2))
        number = size + 1
        for place, item in enumerate(list(islice(items, self.work + _DEPTH))):
            if place >= _DEPTH and not self.work:
                break
            number, size = crc32(b"%x" % self._number(item, depth + 1), number), size - 1
        self._is_partial |= size > 0
        return number


def _is_record(container: Any) -> bool:
    items = contents(container, _PARTS + 1)
    if issubclass(type(container), dict):
        return 2 < len(items) <= 2 * _PARTS
    is_tuple = issubclass(type(container), tuple)
    return 1 < len(items) <= _PARTS and (is_tuple or len(set(map(type, items))) > 1)


def field_of(record: Any, key: object) -> Any:
    """What was given under a name, or at a position, when `record` was built. Or MISSING."""
    kind = type(record)
    if issubclass(kind, dict):
        return dict.get(record, key, MISSING)
    if issubclass(kind, tuple | list):
        names = class_attribute(kind, "_fields")
        place = names.index(key) if type(names) is tuple and key in names else key
        items = contents(record, _PARTS)
        return items[place] if type(place) is int and place < len(items) else MISSING
    names = class_attribute(kind, "__match_args__")  # A dataclass has them.
    if type(key) is int and type(names) is tuple and key < len(names):
        key = names[key]
    return attribute(record, key) if type(key) is str else MISSING


def plain_parts(value: Any) -> dict[str, str]:
    """Of the numbers and strings in a small container or object, such as a run's settings."""
    kind = type(value)
    parts = (
        value
        if kind in (list, tuple)
        else (value if kind is dict else own_attributes(value)).values()
    )
    if len(parts) > _PARTS or issubclass(kind, torch.nn.Module | type):
        return {}
    return {
        f"<{n}>": plain_digest(v)
        for n, v in enumerate(parts)
        if type(v) in (int, float, str) and not _cost_of_text(v)
    }


def plain_digest(value: Any) -> str:
    kind = type(value)
    tag = Tag.EXACT
    if issubclass(kind, PurePath) or (kind is str and len(value) < 256 and os.sep in value):
        tag = Tag.PATH
    elif kind is str:
        tag = Tag.TEXT
    elif value is None or (kind in (int, bool) and abs(value) < _COMMON):
        tag = Tag.COMMON
    return f"{tag}{crc32(_text(value)):x}"


def _cost_of_text(value: Any) -> int:
    return len(value) // _BYTES_A_UNIT if type(value) in (str, bytes) else 0


def _text(value: Any) -> bytes:
    kind = type(value)
    return marshal.dumps(value, 2) if kind in (str, bytes, int) else ascii(value).encode()


def generator_state(value: Any) -> str | None:
    """None if this is no generator."""
    number = checksum(value)
    return None if number is None else f"{Tag.GENERATOR}{number:x}"

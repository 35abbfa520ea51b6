"""Which operation last wrote each tensor's memory."""

import weakref
from dataclasses import dataclass, field
from typing import Any

from torchguard.repro.protocol.watch import Read, Tag, Writer
from torchguard.torch_state.fingerprints import quick_digest
from torchguard.torch_state.private.dispatch import storage_of

_REREAD_BYTES = 2**28
"""How much hashing one storage gets in a step, only to see whether it is as it was."""
_SMALL_BYTES = 2**22


@dataclass(slots=True)
class _Block:
    alive: object
    writer: Writer = None
    digests: dict[tuple[Any, ...], str | None] = field(default_factory=dict)
    choosers: dict[int, int | None] = field(default_factory=dict)
    """By offset, the line that took a view."""
    untouched: tuple[Any, str | None] | None = None
    """Until fresh memory is first used: the tensor that it was made as, and what it held."""
    is_volatile: bool = False
    reread: int = 0


class TensorMemory:
    def __init__(self) -> None:
        self._blocks: dict[int, _Block] = {}

    def read(self, tensor: Any, *, digest: bool = True) -> Read:
        if (found := storage_of(tensor)) is None:
            return tensor_digest(tensor), None, None
        storage, part, _ = found
        block = self._block(storage)
        if block.untouched:
            _check_untouched(block)
        # Memory that numpy shares cannot be resized, and may change unseen.
        if digest and (part not in block.digests or block.is_volatile or not storage.resizable()):
            block.digests[part] = tensor_digest(tensor)
        return block.digests.get(part), block.writer, block.choosers.get(part[0])

    def read_afresh(self, tensor: Any) -> Read:
        """A Triton or C++ kernel writes through a pointer, which leaves no other sign."""
        if (found := storage_of(tensor)) is None:
            return self.read(tensor)
        block, part = self._block(found[0]), found[1]
        if part in block.digests and not block.is_volatile and found[0].resizable():
            if block.reread > _REREAD_BYTES:
                digest, *writers = self.read(tensor)
                return digest and Tag.PARTIAL + digest[1:], writers[0], writers[1]
            block.reread += _size(part)
            del block.digests[part]
        return self.read(tensor)

    def written_unseen(self, tensor: Any) -> str | None:
        """A small tensor's new digest, if no operation explains a change since it was last read."""
        if (found := storage_of(tensor)) is None or _size(part := found[1]) > _SMALL_BYTES:
            return None
        block = self._block(found[0])
        if not (before := block.digests.get(part)) or (now := tensor_digest(tensor)) == before:
            return None
        block.digests = {part: now}
        if block.untouched:
            block.writer = block.untouched = None
        return now

    def rest_of(self, tensor: Any) -> Writer:
        """Who wrote the memory that a write to `tensor` leaves as it is."""
        found = storage_of(tensor)
        return None if found is None or found[2] else self.read(tensor, digest=False)[1]

    def written(
        self, tensor: Any, writer: Writer, digest: str | None, *, is_fresh: bool = False
    ) -> None:
        if found := storage_of(tensor):
            block = self._block(found[0])
            block.writer, block.digests = writer, {found[1]: digest}
            block.untouched = (weakref.ref(tensor), digest) if is_fresh else None

    def changes_unseen(self, tensor: Any) -> None:
        """From now on, as under a collective that has only begun."""
        if found := storage_of(tensor):
            self._block(found[0]).is_volatile = True

    def viewed(self, view: Any, line: int | None) -> None:
        if (found := storage_of(view)) and not found[2]:
            self._block(found[0]).choosers[found[1][0]] = line

    def forget_digests(self) -> None:
        for block in list(self._blocks.values()):
            block.digests, block.reread = {}, 0

    def _block(self, storage: Any) -> _Block:
        key, blocks = id(storage), self._blocks
        if (block := blocks.get(key)) is None:
            block = blocks[key] = _Block(weakref.ref(storage, lambda _: blocks.pop(key, None)))
        return block


def _size(part: tuple[Any, ...]) -> int:
    _, shape, _, dtype, _ = part
    return int(shape.numel() * dtype.itemsize)


def _check_untouched(block: _Block) -> None:
    """A kernel that we do not see, such as a compiled one, may have filled it."""
    assert block.untouched
    (reference, digest), block.untouched = block.untouched, None
    if (tensor := reference()) is not None and tensor_digest(tensor) != digest:
        block.writer, block.digests = None, {}


def tensor_digest(tensor: Any) -> str | None:
    number = quick_digest(tensor)
    return None if number is None else f"{Tag.EXACT}{number:x}"

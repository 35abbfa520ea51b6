"""Follows saves and restores of each device's RNG state, to see whether a seed was undone."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType
from typing import Literal, NamedTuple, TypeAlias

from torchguard.guard.attribution.authors import Author
from torchguard.guard.attribution.source import seeding
from torchguard.guard.faults import tell_user
from torchguard.guard.policy import Policy
from torchguard.guard.recording.events import as_text
from torchguard.guard.recording.recorder import Tallied
from torchguard.model.findings import Advice, Place
from torchguard.torch_state.generators import Position, position

Saver: TypeAlias = Literal["program", "fork_rng", "seeded", "torch"]

_REMEMBERED = 1024


class _Save(NamedTuple):
    device: str
    position: Position
    seeds: int
    """How many seeds had been set by then."""
    by: Saver
    thread: int


class _Restored(NamedTuple):
    """A state that the program has restored, and can restore again while it still has it."""

    position: Position
    tensor: weakref.ref[object] | None
    function: CodeType | None

    def is_at_hand(self, author: Author) -> bool:
        is_freed = self.tensor is not None and self.tensor() is None
        # What was freed may have been a copy, of a state that the same function still holds.
        return not is_freed or any(site.code is self.function for site in author.callers)


class _Replaced(NamedTuple):
    before: Position
    seeds: int
    is_lines_own: bool
    """The state came from this line's earlier seed, which therefore was not undone."""


@dataclass
class _Pending:
    """A line's seeds that are a finding, unless the RNG states are put back."""

    author: Author
    words: Callable[[], Advice]
    lost: dict[str, _Replaced] = field(default_factory=dict)
    unrecorded: int = 0
    recorded: int = 0
    entry: Tallied | None = None


class RngRestores:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._seeds = 0
        self._set_at: dict[int, int] = {}
        """The count of seeds when each was last set. A state shows which one it comes from."""
        self._brought_in: tuple[int | None, Place | None] = (None, None)
        """The latest seed that differed from the one before it, and its line."""
        self._saves: deque[_Save] = deque(maxlen=_REMEMBERED)
        """Those that have not been restored."""
        self._restored: dict[str, _Restored] = {}
        self._pending: dict[tuple[str, Place], _Pending] = {}
        self._trusted: set[Place] = set()
        """Lines whose last seed was undone."""
        self._told: set[tuple[str, Place]] = set()

    def forget_pending(self) -> None:
        self._pending = {}

    def saved(self, device: str, by: Saver) -> None:
        if now := position(device):
            self._saves.append(_Save(device, now, self._seeds, by, threading.get_ident()))

    def restored(
        self, device: str, by: Saver, tensor: object = None, function: CodeType | None = None
    ) -> None:
        """`tensor` and `function`: the program's state and the caller, where they are known."""
        if (now := position(device)) is None:
            return
        if by == "program":
            held = None if tensor is None else weakref.ref(tensor)
            self._restored[device] = _Restored(now, held, function)
        saves = [save for save in self._saves.copy() if save.device == device]
        if equal := [index for index, save in enumerate(saves) if save.position == now]:
            index = max(equal, key=lambda index: (saves[index].by == by, index))
            save, later = saves[index], saves[index + 1 :]
            ended = [save] if save.by == by else []
            if ended and by in ("fork_rng", "seeded"):
                # What was saved inside a scope is no state of the code around it.
                ended += [s for s in later if s.by == "program" and s.thread == save.thread]
            for each in ended:
                with suppress(ValueError):
                    self._saves.remove(each)
            self._put_back(device, save.seeds)
            return
        for pending in list(self._pending.values()):
            if (replaced := pending.lost.get(device)) and replaced.before == now:
                self._put_back(device, replaced.seeds)
        self.look()

    def look(self) -> None:
        """Notice restores that no hook saw: they bring an earlier seed back."""
        for device in {d for pending in list(self._pending.values()) for d in list(pending.lost)}:
            if (now := position(device)) and (seeds := self._set_at.get(now.seed)) is not None:
                self._put_back(device, seeds)

    def seeded(self, seed: int | None, *, brought_in_by: Place | None = None) -> None:
        self._seeds += 1
        if brought_in_by:
            self._brought_in = (seed, brought_in_by)
        if seed is not None:
            self._set_at.pop(seed % 2**64, None)
            self._set_at[seed % 2**64] = self._seeds
        if len(self._set_at) > _REMEMBERED:
            self._set_at = dict(list(self._set_at.items())[-_REMEMBERED // 2 :])

    def is_saved(self, *by: Saver) -> bool:
        return any(save.by in by for save in reversed(self._saves.copy()))

    def may_be_put_back(self, author: Author) -> bool:
        is_trusted = author.site.place in self._trusted
        return (
            self.is_saved("program", "fork_rng")
            or any(
                (is_trusted or position(device) == state.position) and state.is_at_hand(author)
                for device, state in list(self._restored.items())
            )
            or _may_restore_unseen(author)
        )

    def report_unless_undone(
        self,
        rule: str,
        author: Author,
        words: Callable[[], Advice],
        devices: Iterable[str],
        *,
        blocks: bool = False,
    ) -> bool:
        """For a seed that is about to be set. False if the rule is waived."""
        key = (rule, author.site.place)
        entry = None
        if not self.may_be_put_back(author):
            entry = self._policy.report(rule, author, words, blocks=blocks, undoable=True)
            if entry is None:
                return False
            self._told.add(key)
        elif self._policy.waives(rule, author):
            return False
        earlier = self._pending.get(key)
        pending = earlier or self._pending.setdefault(key, _Pending(author, words))
        if earlier and not self._is_awaited(earlier):
            self._confirm(rule, earlier)
        for device in devices:
            if before := position(device):
                self._set_at.setdefault(before.seed, self._seeds)
                is_own = self._brought_in == (before.seed, author.site.place)
                pending.lost.setdefault(device, _Replaced(before, self._seeds, is_own))
        if entry:
            pending.entry, pending.recorded = entry, pending.recorded + 1
        else:
            pending.unrecorded += 1
        # On record at once, as the process may be killed; but not against a line that restores.
        if earlier or author.site.place not in self._trusted:
            self._record(rule, pending)
        if not pending.lost:
            self._withdraw(key)
        return True

    def close(self) -> None:
        self.look()
        for key, pending in list(self._pending.items()):
            if self._cannot_be_told(pending):
                self._withdraw(key)
            elif pending.recorded or not self._is_awaited(pending, "fork_rng"):
                self._confirm(key[0], pending)

    def _is_awaited(self, pending: _Pending, by: Saver | None = None) -> bool:
        """Whether a state from before the seed is still held for each device."""
        saves = [s for s in self._saves.copy() if s.by in ([by] if by else ["program", "fork_rng"])]
        return (by is None and _may_restore_unseen(pending.author)) or all(
            any(save.device == device and save.seeds <= replaced.seeds for save in saves)
            for device, replaced in list(pending.lost.items())
        )

    def _cannot_be_told(self, pending: _Pending) -> bool:
        """A restore out of the hooks' sight leaves no trace if both states have one seed."""
        return all(
            self._set_at.get(replaced.before.seed, 0) > replaced.seeds and not replaced.is_lines_own
            for replaced in pending.lost.values()
        ) and _may_restore_unseen(pending.author)

    def _put_back(self, device: str, seeds: int) -> None:
        """The state is again one from the time when this many seeds had been set."""
        for key, pending in list(self._pending.items()):
            if (replaced := pending.lost.get(device)) and replaced.seeds >= seeds:
                pending.lost.pop(device, None)
                if not pending.lost:
                    self._withdraw(key)

    def _withdraw(self, key: tuple[str, Place]) -> None:
        self._trusted.add(key[1])
        if (pending := self._pending.pop(key, None)) and pending.entry:
            for _ in range(pending.recorded):
                self._policy.recorder.mark_undone(pending.entry)

    def _record(self, rule: str, pending: _Pending) -> None:
        count, pending.unrecorded = pending.unrecorded, 0
        for _ in range(count):
            pending.entry = self._policy.record(
                rule, pending.author, pending.words, blocked=False, droppable=True
            )
            pending.recorded += 1

    def _confirm(self, rule: str, pending: _Pending) -> None:
        place = pending.author.site.place
        self._trusted.discard(place)
        self._record(rule, pending)
        event = pending.entry.event if pending.entry else None
        if event and event["event"] == "finding" and (rule, place) not in self._told:
            self._told.add((rule, place))
            tell_user(f"warning: {as_text(rule, Advice(event['message'], event['fix']), place)}")


def _may_restore_unseen(author: Author) -> bool:
    return seeding.may_restore_unseen(site.compiled for site in author.callers)

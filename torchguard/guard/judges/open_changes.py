"""Keeps the changes to switches that have not been undone yet, to report leaks at exit."""

import threading
import weakref
from dataclasses import dataclass, field

from torchguard.guard.attribution.authors import Author
from torchguard.guard.attribution.call_sites import CodeSite
from torchguard.guard.recording.recorder import Recorder, Tallied
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.record import Right
from torchguard.process.unpatched import os
from torchguard.torch_state import access

_KEPT = 64
"""Open changes of one switch. The oldest and the newest say most, so the middle is dropped."""


@dataclass(eq=False)
class OpenChange:
    switch: Switch
    before: dict[Switch, Value]
    """The earlier value of every view of the switch, since any of them may serve to restore it."""
    author: Author
    right: Right
    finding: Tallied | None
    is_torchs_to_restore: bool = False
    """Made inside one of torch's own contexts, which will go back to an older value."""
    thread: weakref.ref[threading.Thread] = field(
        default_factory=lambda: weakref.ref(threading.current_thread())
    )
    process: int = field(default_factory=os.getpid)

    def is_undone(self) -> bool:
        return access.read(self.switch) == self.before[self.switch]


class Ledger:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._open: list[OpenChange] = []
        self._overruled: dict[Switch, Value] = {}

    def add(self, change: OpenChange) -> None:
        # The same line starting from the same value again means that its last change has ended.
        for earlier in self._about(change.switch):
            if earlier.author.site is change.author.site and earlier.before == change.before:
                self.undo(earlier)
        if len(about := self._about(change.switch)) >= _KEPT:
            self._remove(about[_KEPT // 2])
        self._open.append(change)

    def undone_by(self, switch: Switch, value: Value, site: CodeSite) -> OpenChange | None:
        """The latest change that this write reverts. A reported one only its own author can."""
        for change in reversed(self._about(switch)):
            may_undo = change.right != "violation" or change.author.site.unit == site.unit
            if may_undo and change.before.get(switch) == value:
                return change
        return None

    def undo(self, change: OpenChange) -> None:
        """Close `change`, and the later changes of its switch, which went with it."""
        about = self._about(change.switch)
        for closed in about[about.index(change) :] if change in about else ():
            self._remove(closed)
            if closed.finding:
                self._recorder.mark_undone(closed.finding)

    def overrule(self, switch: Switch, old: Value = None) -> None:
        """An owner has set `switch` for good, so nobody owes a restore any more."""
        self._overruled[switch] = old
        self._close_undone(self._about(switch))
        for change in self._about(switch):
            self._remove(change)

    def was_overruled(self, switch: Switch, value: Value) -> bool:
        """Whether the latest change of `switch` is an owner's, away from `value`."""
        return not self._about(switch) and self._overruled.get(switch) == value

    def settle(self, switch: Switch) -> None:
        """Close the latest scope on `switch` if torch has ended it, out of the judges' sight."""
        self._close_undone([c for c in self._about(switch)[-1:] if c.right == "scope"])

    def leaks(self) -> list[OpenChange]:
        """At the end: the scopes that were taken on trust, and did not put their switch back."""
        self._close_undone(list(self._open))
        first: dict[Switch, OpenChange] = {}
        for change in self._open:
            # A parent's scope is not for its forked child to close, and a daemon thread is cut off.
            thread = change.thread()
            is_cut_off = thread is not None and thread.daemon and thread.is_alive()
            is_over = change.process == os.getpid() and not is_cut_off
            is_over &= not change.is_torchs_to_restore
            earlier = next((s for s in first if s.overlaps(change.switch)), None)
            if change.right != "scope" and earlier:
                del first[earlier]  # What the switch holds now is this later writer's doing.
            elif change.right == "scope" and is_over and not earlier:
                first[change.switch] = change
        return list(first.values())

    def _close_undone(self, changes: list[OpenChange]) -> None:
        for change in changes:
            if change.is_undone():
                self.undo(change)

    def _about(self, switch: Switch) -> list[OpenChange]:
        return [change for change in self._open if change.switch.overlaps(switch)]

    def _remove(self, change: OpenChange) -> None:
        # A new list, so that another thread can go on reading the old one.
        self._open = [other for other in self._open if other is not change]

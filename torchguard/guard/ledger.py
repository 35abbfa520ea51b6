"""The changes that have not been undone yet."""

from dataclasses import dataclass

from torchguard.guard.recorder import Entry, Recorder
from torchguard.guard.sites import Site
from torchguard.model.record import Right
from torchguard.model.switch import Switch, Value
from torchguard.torch_state import access


@dataclass(eq=False)
class OpenChange:
    switch: Switch
    before: dict[Switch, Value]
    """The earlier value of every view of the switch, since any of them may serve to restore it."""
    site: Site
    right: Right
    finding: Entry | None

    def is_undone(self) -> bool:
        return access.read(self.switch) == self.before[self.switch]


class Ledger:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._open: list[OpenChange] = []

    def add(self, change: OpenChange) -> None:
        # The same line starting from the same value again means that its last change has ended.
        for earlier in self._about(change.switch):
            if earlier.site.place == change.site.place and earlier.before == change.before:
                self.undo(earlier)
        self._open.append(change)

    def undone_by(self, switch: Switch, value: Value, site: Site) -> OpenChange | None:
        """The latest change that this write reverts. A reported one only its own author can."""
        for change in reversed(self._about(switch)):
            may_undo = change.right != "violation" or change.site.unit == site.unit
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

    def overrule(self, switch: Switch) -> None:
        """An owner has set `switch` for good, so nobody owes a restore any more."""
        self._close_undone(self._about(switch))
        for change in self._about(switch):
            self._remove(change)

    def close(self) -> None:
        self._close_undone(list(self._open))

    def _close_undone(self, changes: list[OpenChange]) -> None:
        for change in changes:
            if change.is_undone():
                self.undo(change)

    def _about(self, switch: Switch) -> list[OpenChange]:
        return [change for change in self._open if change.switch.overlaps(switch)]

    def _remove(self, change: OpenChange) -> None:
        # A new list, so that another thread can go on reading the old one.
        self._open = [other for other in self._open if other is not change]

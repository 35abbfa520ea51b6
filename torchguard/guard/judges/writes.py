"""Writes to switches: `unscoped-flag` and `import-side-effect`."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType

from torchguard.guard.authors import Author, find_author
from torchguard.guard.ledger import Ledger, OpenChange
from torchguard.guard.policy import Policy
from torchguard.guard.recorder import Entry
from torchguard.guard.source.scopes import Role
from torchguard.guard.source.subjects import subject_of
from torchguard.model import advice
from torchguard.model.catalogue import overlapping
from torchguard.model.findings import Place
from torchguard.model.record import Right
from torchguard.model.switch import Switch, Value
from torchguard.torch_state import access
from torchguard.torch_state.choices import CHOICES


class WriteJudge:
    def __init__(self, policy: Policy) -> None:
        self.ledger = Ledger(policy.recorder)
        self._policy = policy

    def judge(self, caller: FrameType, values: Mapping[Switch, Value]) -> Callable[[], None] | None:
        """Raise Violation, or return what must be done once torch has made the write."""
        author = find_author(caller)
        if author is None:
            return None
        changes = {s: value for s, value in values.items() if access.read(s) != value}
        before = {s: {view: access.read(view) for view in overlapping(s)} for s in changes}
        rights = {switch: self._right(author, switch, value) for switch, value in changes.items()}
        finding = None
        if unjustified := {s: value for s, value in changes.items() if rights[s] is None}:
            finding = self._report(author, unjustified)
        otherwise: Right = "installed" if author.is_installed else "violation"
        site = author.site

        def enter_in_books() -> None:
            for switch, value in changes.items():
                right = rights[switch] or (otherwise if finding else "allowed")
                blamed = None if rights[switch] else finding
                self._book(OpenChange(switch, before[switch], site, right, blamed), value)

        return enter_in_books

    def record(self, switch: Switch, old: Value, new: Value, right: Right, place: Place) -> None:
        self._policy.recorder.count(
            ("change", switch, new, right, place),
            lambda id: {
                "event": "change",
                "id": id,
                "time": time.time(),
                "switch": switch.name,
                "old": old,
                "new": new,
                "right": right,
                "path": place.path,
                "line": place.line,
            },
        )

    def _right(self, author: Author, switch: Switch, value: Value) -> Right | None:
        role = Role.OPENS if CHOICES.is_scoped(switch) else author.role(subject_of(switch))
        undone = self.ledger.undone_by(switch, value, author.site)
        # A new scope may happen to set the value that an older change started from.
        if undone and (role is not Role.OPENS or undone.site.code is author.site.code):
            return "undo"
        if role is Role.OPENS:
            return "scope"
        if self._policy.owns_switches(author) or author.configures_tests():
            return "owner"
        return "scope" if role else None

    def _report(self, author: Author, changes: Mapping[Switch, Value]) -> Entry | None:
        values = {switch: switch.as_code(value) for switch, value in changes.items()}
        if author.importing():
            rule, words = "import-side-effect", partial(advice.switch_on_import, values)
        else:
            rule = "unscoped-flag"
            words = partial(advice.unscoped_flag, values, entry_point=author.is_entry_point)
        pinned = any(map(CHOICES.is_pinned, changes))
        return self._policy.report(rule, author, words, pinned=pinned, undoable=True)

    def _book(self, change: OpenChange, value: Value) -> None:
        switch = change.switch
        if change.right == "owner":
            self.ledger.overrule(switch)
        elif change.right != "undo":
            self.ledger.add(change)
        elif undone := self.ledger.undone_by(switch, value, change.site):
            self.ledger.undo(undone)
        self.record(switch, change.before[switch], value, change.right, change.site.place)

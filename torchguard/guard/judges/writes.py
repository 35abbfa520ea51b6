"""Judges each write to a switch: `unscoped-flag`, `import-side-effect` and `leaked-flag`."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType

from torchguard.guard.attribution import scopes
from torchguard.guard.attribution.authors import Author, find_author
from torchguard.guard.attribution.source.spellings import spellings_of
from torchguard.guard.judges.conflicts import ConflictJudge
from torchguard.guard.judges.open_changes import Ledger, OpenChange
from torchguard.guard.judges.tf32 import Tf32Judge
from torchguard.guard.policy import Policy
from torchguard.guard.recording.changes import ChangeLog
from torchguard.guard.recording.recorder import Tallied
from torchguard.guard.testing.judge import SuiteJudge
from torchguard.model.findings import Place
from torchguard.model.pytorch.catalogue import overlapping
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.pytorch.tf32 import overridden
from torchguard.model.record import Right
from torchguard.model.rules import advice
from torchguard.model.verdict import Verdict
from torchguard.torch_state import access
from torchguard.torch_state.choices import CHOICES
from torchguard.torch_state.provenance import NOWHERE

_PLACES_KEPT = 1024
_SEARCHES_A_PLACE = 4
"""Searching other threads is slow, so it stops for a line that was reported this often."""


class WriteJudge:
    def __init__(self, policy: Policy, log: ChangeLog, tf32: Tf32Judge) -> None:
        self.ledger = Ledger(policy.recorder)
        self.log = log
        self.in_tests = SuiteJudge(policy)
        self.conflicts = ConflictJudge(policy)
        self._policy = policy
        self._tf32 = tf32
        self._chosen = log.begin()
        """The values that the program itself has set for good."""
        self._times_reported: Counter[tuple[Place, Switch]] = Counter()

    def judge(self, caller: FrameType, values: Mapping[Switch, Value]) -> Callable[[], None] | None:
        """Raise Violation, or return what must be done once torch has made the write."""
        author = find_author(caller)
        if author is None:
            return self.in_tests.torch_writing(caller, values)
        self.log.before_event(author.site.place)
        before = {s: {view: access.read(view) for view in overlapping(s)} for s in values}
        changes = {s: value for s, value in values.items() if before[s][s] != value}
        rights = {switch: self._right(author, switch, value) for switch, value in changes.items()}
        finding = None
        if unjustified := {s: value for s, value in changes.items() if rights[s] is None}:
            if len(self._times_reported) >= _PLACES_KEPT:
                self._times_reported.clear()
            self._times_reported.update((author.site.place, switch) for switch in unjustified)
            finding = self._report(author, unjustified)
        otherwise = author.right_when_reported if finding else "allowed"

        def after_write() -> None:
            for switch, value in changes.items():
                right, blamed = rights[switch] or otherwise, None if rights[switch] else finding
                self._record(OpenChange(switch, before[switch], author, right, blamed), value)
            for switch, value in values.items():
                is_for_good = rights.get(switch) not in ("scope", "undo")
                if is_for_good and self._policy.owns_switches(author):
                    self.choose(switch, value)
                    if switch not in changes:
                        # Choosing the value that it already had is still a choice.
                        self.log.changed(switch, value, value, "owner", author.site.place)
                self._tf32.written(author if is_for_good else None, switch, before[switch])

        return after_write

    def choose(self, switch: Switch, value: Value) -> None:
        self._chosen[switch] = value

    def restored(self, switch: Switch, old: Value, new: Value) -> None:
        """The guard itself has put back what a test left."""
        self.ledger.overrule(switch)
        self.conflicts.written(None, switch, lasts=False)
        self.log.changed(switch, old, new, "undo", NOWHERE)

    def close(self) -> None:
        for change in () if self._policy.in_test_run else self.ledger.leaks():
            if not self._policy.owns_switches(change.author):
                switch = change.switch
                values = map(switch.as_code, (change.before[switch], access.read(switch)))
                words = partial(advice.leaked_flag, switch, *values)
                self._policy.report("leaked-flag", change.author, words)

    def _right(self, author: Author, switch: Switch, value: Value) -> Right | None:
        if CHOICES.is_scoped(switch):
            return "scope"
        self.ledger.settle(switch)
        spellings, site = spellings_of(switch), author.site
        verdict, closes = author.scope(spellings)
        opens = verdict is Verdict.RESTORED and not closes
        undone = self.ledger.undone_by(switch, value, site)
        # A new scope may happen to set the value that an older change started from.
        if undone and (
            not opens
            or undone.author.site.code is site.code
            or scopes.ends_a_scope(author.callers, spellings)
        ):
            return "undo"
        if opens:
            return "scope"
        if self._policy.owns_switches(author) or author.configures_tests():
            return "owner"
        if self._policy.in_test_run and author.is_framework:
            return self.in_tests.right(author)
        if author.is_framework and not overridden(self._chosen, switch, value):
            return "owner"
        if verdict is Verdict.RESTORED:
            return "scope"
        if self._policy.in_test_run:
            return self.in_tests.right(author) if verdict is Verdict.BARE else "scope"
        if author.is_framework:
            return None  # It sets switches for good: that is what it is for.
        if verdict is Verdict.BARE and self._times_reported[site.place, switch] < _SEARCHES_A_PLACE:
            verdict = author.scope(spellings, afresh=True).verdict
            if verdict is Verdict.BARE:
                verdict = scopes.elsewhere(site, spellings)
        if verdict is Verdict.BARE:
            return None
        was_owners = self.ledger.was_overruled(switch, value)
        return "undo" if was_owners and scopes.restores_a_saved_value(site, spellings) else "scope"

    def _report(self, author: Author, changes: Mapping[Switch, Value]) -> Tallied | None:
        values = {s: author.site.as_written(s, value) for s, value in changes.items()}
        rule = "unscoped-flag"
        if author.is_framework:
            values = {switch: switch.as_code(value) for switch, value in changes.items()}
            author, words = author.at_own_line(), partial(advice.choice_replaced, values)
        elif author.importing():
            rule, words = "import-side-effect", partial(advice.switch_on_import, values)
        else:
            words = partial(advice.unscoped_flag, values, entry_point=author.is_entry_point)
        pinned = any(overridden(CHOICES.pinned, *change) for change in changes.items())
        return self._policy.report(rule, author, words, pinned=pinned, undoable=True)

    def _record(self, change: OpenChange, value: Value) -> None:
        switch, site = change.switch, change.author.site
        if change.right == "owner":
            self.ledger.overrule(switch, change.before[switch])
        elif change.right == "undo":
            if undone := self.ledger.undone_by(switch, value, site):
                self.ledger.undo(undone)
        elif not CHOICES.is_scoped(switch):
            change.is_torchs_to_restore = switch in self.log.lent_to_torch
            self.ledger.add(change)
        if not CHOICES.is_scoped(switch):
            self.in_tests.written(change.author, switch, change.before[switch], change.right)
        self.conflicts.written(change.author, switch, lasts=change.right not in ("scope", "undo"))
        self.log.changed(switch, change.before[switch], value, change.right, site.place)

"""Finds the switches that a test or fixture left changed, and restores them: `leaked-flag`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torchguard.guard.attribution.authors import Author
from torchguard.guard.policy import Policy
from torchguard.guard.testing.periods import Actor, Period, Turn
from torchguard.guard.testing.unhooked_changes import is_silenced, record_at
from torchguard.model.findings import Advice
from torchguard.model.pytorch.catalogue import SWITCHES, overlapping
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.model.record import Found
from torchguard.model.rules import advice
from torchguard.process.undo import Undo
from torchguard.torch_state import access, precision, snapshots
from torchguard.torch_state.choices import CHOICES

RULE = "leaked-flag"

Group = tuple[Switch, ...]
"""Switches that can only be restored together."""
Leaks = dict[tuple[str | int, ...], Found]
"""By what tells leaks apart, in any process: path, line, actor, switch, old and new value."""


@dataclass
class Write:
    switch: Switch
    old: Value
    new: Value
    author: Author | None
    """None if torch made it, or no hook saw it."""
    actor: Actor
    stays: bool = False
    """It was made for good, by someone who may."""


@dataclass
class _Saved:
    values: dict[Switch, Value]
    pinned: dict[Switch, Value]
    restore: Undo


@dataclass
class _PeriodChanges:
    before: dict[Group, tuple[_Saved, Actor]] = field(default_factory=dict)
    """Each group as it was when the period first changed it, and whose turn that was."""
    writes: list[Write] = field(default_factory=list)


class LeakFinder:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        live = [s for s in SWITCHES.values() if access.exists(s) and not access.is_inert(s)]
        groups = [(switch,) for switch in live if not precision.covers(switch)]
        self._known = {g: _save(g) for g in (*groups, tuple(filter(precision.covers, live)))}
        self._changes: dict[Period, _PeriodChanges] = {}

    def written(self, period: Period, write: Write) -> None:
        self._changes.setdefault(period, _PeriodChanges())
        for changes in self._changes.values() if write.stays else [self._changes[period]]:
            same = [earlier for earlier in changes.writes if earlier.switch is write.switch]
            undone = next((i for i, w in enumerate(same) if w.old == write.new), len(same))
            changes.writes = [w for w in changes.writes if not any(w is u for u in same[undone:])]
            if undone == len(same) or (write.stays and write.author):
                changes.writes.append(write)

    def look(self, turn: Turn | None) -> None:
        """Put down to `turn` whatever has changed since the last look."""
        read = access.read
        for group, saved in self._known.items():
            for switch, value in saved.values.items():
                if read(switch) != value:
                    self._known[group] = _save(group)
                    if turn:
                        changes = self._changes.setdefault(turn.period, _PeriodChanges())
                        changes.before.setdefault(group, (saved, turn.actor))
                    break

    def close(self, period: Period) -> Leaks:
        changes = self._changes.pop(period, None)
        if changes is None or period.leaks == "keep":
            return {}
        found: Leaks = {}
        for group, (saved, actor) in changes.before.items():
            now = self._known[group].values
            writes = [write for write in changes.writes if write.switch in group]
            causes = list(_causes(saved.values, now, writes, actor))
            leaks = [write for write in causes if not self._is_accepted(write)]
            if now != saved.values and (leaks or not causes):
                self._restore(group, saved, [write for write in writes if write.stays])
            if period.leaks == "report":
                for leak in leaks:
                    found |= self._record(leak, saved.values[leak.switch], period)
        return found

    def _is_accepted(self, write: Write) -> bool:
        if write.author or write.stays:
            return write.stays
        return is_silenced(self._policy, RULE, write.actor)

    def _restore(self, group: Group, saved: _Saved, staying: list[Write]) -> None:
        left = self._known[group].values
        saved.restore()
        for switch in set(group) - {write.switch for write in staying}:
            CHOICES.pinned.pop(switch, None)
        CHOICES.pinned.update(saved.pinned)
        for write in staying:
            access.write(write.switch, write.new)
        self._known[group] = _save(group)
        for switch, value in self._known[group].values.items():
            if value != left[switch]:
                self._policy.on_restored(switch, left[switch], value)

    def _record(self, leak: Write, before: Value, period: Period) -> Leaks:
        switch, actor = leak.switch, leak.actor
        old, new = ("unreadable" if v is None else switch.as_code(v) for v in (before, leak.new))
        wording = advice.leaked_by_collection if period.is_collection else advice.leaked_in_tests
        words = wording(actor.name, switch, old, new)
        if leak.author:
            entry = self._policy.record(
                RULE, leak.author, lambda: words, blocked=False, test=actor.test, topic=words
            )
        else:
            words = Advice(f"{words.message}; no hook saw the write", words.fix)
            entry = record_at(self._policy, RULE, actor, words)
        event = entry.event
        assert event["event"] == "finding"
        return {(event["path"], event["line"], actor.name, switch.name, old, new): event}


def _save(group: Group) -> _Saved:
    pinned = {switch: value for switch, value in CHOICES.pinned.items() if switch in group}
    return _Saved({s: access.read(s) for s in group}, pinned, snapshots.capture(group))


def _causes(
    before: dict[Switch, Value], now: dict[Switch, Value], writes: list[Write], actor: Actor
) -> Iterator[Write]:
    """One write for each thing that differs, though several switches may show it."""
    differing = [s for s in before if _in_effect(s, before[s]) != _in_effect(s, now[s])]
    standing = (w for w in reversed(writes) if now[w.switch] in (w.new, None))
    # The readable switch with the widest reach speaks for the others.
    widest = sorted(differing, key=lambda switch: (now[switch] is None, -len(switch.reaches)))
    unseen = (Write(switch, before[switch], now[switch], None, actor) for switch in widest)
    for write in (*standing, *unseen):
        if write.switch in differing:
            differing = [switch for switch in differing if switch not in overlapping(write.switch)]
            yield write


def _in_effect(switch: Switch, value: Value) -> Value:
    """Turning TF32 on and off again leaves "ieee" where "none" was, which computes the same."""
    return "ieee" if switch.cell and value == "none" else value

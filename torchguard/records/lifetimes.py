"""How long each change of a switch, in one process, lasted.

The record has only the first time that a line gave a switch a value, and torch ends some scopes
unseen. So an event says when a change began, and the final state says whether it still held.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.records.grouping import grouped
from torchguard.records.timeline import EndState, TimedChange, Timeline

Kind: TypeAlias = Literal["leak", "open", "chosen", "scope", "replaced", "seed"]

ON_PURPOSE = ("api", "config", "environment", "owner", "allowed")


class Lifetime(NamedTuple):
    """`change`, `first` and `last` are indices of changes."""

    change: int
    kind: Kind
    first: int
    last: int | None
    """None if it held to the end; the same as `first` if the record does not say when it ended."""


def lifetimes(
    timeline: Timeline, states: Sequence[EndState], *, has_state: bool
) -> tuple[Lifetime, ...]:
    """`states` are those that it may have ended in; `has_state`: one surely is its own."""
    changes = timeline.changes
    found = [
        Lifetime(index, "scope" if change.right == "scope" else "seed", index, index)
        for index, change in enumerate(changes)
        if change.is_seed
    ]
    writes = (index for index, change in enumerate(changes) if not change.is_seed)
    for indices in grouped(writes, lambda index: changes[index].subject):
        closed, still_open = _pair(changes, indices)
        lasting = [_ending(timeline, index, states, still_open, has_state) for index in still_open]
        again = _made_again(changes, closed, states, indices[-1])
        if again and not any(life.kind == "leak" for life in lasting):
            lasting = [*(life._replace(last=life.last or again.first) for life in lasting), again]
        found += [*closed, *lasting]
    return tuple(found)


def _pair(changes: Sequence[TimedChange], indices: list[int]) -> tuple[list[Lifetime], list[int]]:
    """The changes of one switch that a later change ended, and those that none did."""
    closed: list[Lifetime] = []
    stack: list[int] = []
    for index in indices:
        change = changes[index]
        # A scope whose value is gone by the next change has ended out of sight.
        while stack and (top := changes[stack[-1]]).right == "scope" and top.new != change.old:
            unseen = stack.pop()
            closed.append(Lifetime(unseen, "scope", unseen, unseen))
        undone = [depth for depth, i in enumerate(stack) if _undoes(change, changes[i])]
        if undone:
            closed += (Lifetime(i, "scope", i, index) for i in stack[undone[-1] :])
            del stack[undone[-1] :]
            if change.right not in ON_PURPOSE:
                continue
        if change.right == "undo":
            closed.append(Lifetime(index, "scope", index, index))
            continue
        # Inside a scope, a bare write is the scope's to put back.
        while change.right != "scope" and stack and changes[stack[-1]].right != "scope":
            earlier = stack.pop()
            kind: Kind = "chosen" if changes[earlier].right in ON_PURPOSE else "replaced"
            closed.append(Lifetime(earlier, kind, earlier, index))
        stack.append(index)
    return closed, stack


def _undoes(change: TimedChange, earlier: TimedChange) -> bool:
    if change.new != earlier.old or change.right == "scope":
        return False
    return change.right == "undo" or earlier.right not in ON_PURPOSE


def _ending(
    timeline: Timeline, index: int, states: Sequence[EndState], stack: list[int], has_state: bool
) -> Lifetime:
    change = timeline.changes[index]
    if change.right in ON_PURPOSE:
        return Lifetime(index, "chosen", index, None)
    exact = [state for state in states if state.is_exact]
    if not (timeline.ended and exact):
        return Lifetime(index, "open" if change.right == "scope" else "leak", index, None)
    if any(_holds(state, change) for state in exact):
        return Lifetime(index, "leak", index, None)
    if index != stack[-1] and any(_holds(state, timeline.changes[stack[-1]]) for state in exact):
        return Lifetime(index, "replaced", index, stack[-1])
    if change.right != "scope" and not has_state:
        return Lifetime(index, "open", index, None)
    return Lifetime(index, "scope", index, index)


def _holds(state: EndState, change: TimedChange) -> bool:
    switch = SWITCHES.get(change.subject)
    for setting in state.switches:
        if setting.subject == change.subject:
            # A scope that ended unseen is not to blame for the same value from another line.
            is_own = change.right != "scope" or setting.place == change.place
            return is_own and setting.value == change.new
    if switch is None:
        return False
    # The state may name the change by another view of the same switch.
    views = (SWITCHES.get(s.subject) for s in state.switches if s.place == change.place)
    is_default = change.right != "scope" and change.new == switch.default
    return is_default or any(view and view.overlaps(switch) for view in views)


def _made_again(
    changes: Sequence[TimedChange], closed: list[Lifetime], states: Sequence[EndState], after: int
) -> Lifetime | None:
    """A change that was put back at first, but whose line is the last to have set the switch."""
    for life in closed:
        change = changes[life.change]
        if change.count <= 1 or change.right == "undo":
            continue
        made = change.subject, change.new, change.place
        is_last = [made in ((s.subject, s.value, s.place) for s in end.switches) for end in states]
        # Where it is not known which state is this process's own, the counts decide.
        outnumbers = life.last is not None and change.count > changes[life.last].count
        if any(is_last) and (all(is_last) or outnumbers):
            kind: Kind = "chosen" if change.right in ON_PURPOSE else "leak"
            return Lifetime(life.change, kind, after, None)
    return None

"""How long each change of one process lasted.

The record has only the first time that a line gave a switch a value, and torch ends some scopes
unseen. So the steps say when a change began, and the final state says whether it still held.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.records.timeline import State, Step, Timeline

Kind: TypeAlias = Literal["leak", "open", "chosen", "scope", "replaced", "seed"]

ON_PURPOSE = ("api", "config", "owner", "allowed")


class Span(NamedTuple):
    """`step`, `first` and `last` are indices of steps."""

    step: int
    kind: Kind
    first: int
    last: int | None
    """None if it held to the end; the same as `first` if the record does not say when it ended."""


def spans(timeline: Timeline, states: Sequence[State], *, has_state: bool) -> tuple[Span, ...]:
    """`states` are those that it may have ended in; `has_state`: one surely is its own."""
    steps = timeline.steps
    found: list[Span] = []
    by_switch: dict[str, list[int]] = {}
    for index, step in enumerate(steps):
        if step.is_seed:
            found.append(Span(index, "scope" if step.right == "scope" else "seed", index, index))
        else:
            by_switch.setdefault(step.subject, []).append(index)
    for indices in by_switch.values():
        closed, still_open = _pair(steps, indices)
        lasting = [_ending(timeline, index, states, still_open, has_state) for index in still_open]
        again = _made_again(steps, closed, states, indices[-1])
        if again and not any(span.kind == "leak" for span in lasting):
            lasting = [*(span._replace(last=span.last or again.first) for span in lasting), again]
        found += [*closed, *lasting]
    return tuple(found)


def _pair(steps: Sequence[Step], indices: list[int]) -> tuple[list[Span], list[int]]:
    """The changes of one switch that a later step ended, and those that none did."""
    closed: list[Span] = []
    stack: list[int] = []
    for index in indices:
        step = steps[index]
        # A scope whose value is gone by the next step has ended out of sight.
        while stack and steps[stack[-1]].right == "scope" and steps[stack[-1]].new != step.old:
            unseen = stack.pop()
            closed.append(Span(unseen, "scope", unseen, unseen))
        undone = [depth for depth, i in enumerate(stack) if _undoes(step, steps[i])]
        if undone:
            closed += (Span(i, "scope", i, index) for i in stack[undone[-1] :])
            del stack[undone[-1] :]
            if step.right not in ON_PURPOSE:
                continue
        if step.right == "undo":
            closed.append(Span(index, "scope", index, index))
            continue
        # Inside a scope, a bare write is the scope's to put back.
        while step.right != "scope" and stack and steps[stack[-1]].right != "scope":
            earlier = stack.pop()
            kind: Kind = "chosen" if steps[earlier].right in ON_PURPOSE else "replaced"
            closed.append(Span(earlier, kind, earlier, index))
        stack.append(index)
    return closed, stack


def _undoes(step: Step, earlier: Step) -> bool:
    if step.new != earlier.old or step.right == "scope":
        return False
    return step.right == "undo" or earlier.right not in ON_PURPOSE


def _ending(
    timeline: Timeline, index: int, states: Sequence[State], stack: list[int], has_state: bool
) -> Span:
    step = timeline.steps[index]
    if step.right in ON_PURPOSE:
        return Span(index, "chosen", index, None)
    exact = [state for state in states if state.is_exact]
    if not (timeline.ended and exact):
        return Span(index, "open" if step.right == "scope" else "leak", index, None)
    if any(_holds(state, step) for state in exact):
        return Span(index, "leak", index, None)
    if index != stack[-1] and any(_holds(state, timeline.steps[stack[-1]]) for state in exact):
        return Span(index, "replaced", index, stack[-1])
    if step.right != "scope" and not has_state:
        return Span(index, "open", index, None)
    return Span(index, "scope", index, index)


def _holds(state: State, step: Step) -> bool:
    switch = SWITCHES.get(step.subject)
    for setting in state.switches:
        if setting.subject == step.subject:
            # A scope that ended unseen is not to blame for the same value from another line.
            is_own = step.right != "scope" or setting.place == step.place
            return is_own and setting.value == step.new
    if switch is None:
        return False
    # The state may name the change by another view of the same switch.
    views = (SWITCHES.get(s.subject) for s in state.switches if s.place == step.place)
    is_default = step.right != "scope" and step.new == switch.default
    return is_default or any(view and view.overlaps(switch) for view in views)


def _made_again(
    steps: Sequence[Step], closed: list[Span], states: Sequence[State], after: int
) -> Span | None:
    """A change that was put back at first, but whose line is the last to have set the switch."""
    for span in closed:
        step = steps[span.step]
        is_last = [
            any(
                (s.subject, s.value, s.place) == (step.subject, step.new, step.place)
                for s in state.switches
            )
            for state in states
        ]
        # Where it is not known which state is this process's own, the counts decide.
        outnumbers = span.last is not None and step.count > steps[span.last].count
        if (
            step.count > 1
            and step.right != "undo"
            and any(is_last)
            and (all(is_last) or outnumbers)
        ):
            return Span(span.step, "chosen" if step.right in ON_PURPOSE else "leak", after, None)
    return None

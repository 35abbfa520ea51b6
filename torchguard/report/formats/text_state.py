"""The part of the text report that says how the job really ran."""

from collections.abc import Iterator

from torchguard.records.timeline import Setting, State
from torchguard.report.formats import words
from torchguard.report.printable import counted, ranges

STATES_SHOWN = 4
ROWS_SHOWN = 12

Row = tuple[str, str]
"""Text and style."""


def state_rows(states: tuple[State, ...]) -> Iterator[Row]:
    for state in states[:STATES_SHOWN]:
        yield _title(state, among_several=len(states) > 1), "bold"
        if state.versions:
            versions = ", ".join(f"{name} {version}" for name, version in state.versions)
            yield f"  {versions}; {', '.join(state.devices)}", "dim"
        yield from ((f"  {row}", "") for row in _rows(state))
        yield "", ""
    if more := len(states[STATES_SHOWN:]):
        yield f"{counted(more, 'more state')}: see --format json or html.", "dim"
        yield "", ""


def _title(state: State, *, among_several: bool) -> str:
    title = "State at the end" if state.is_exact else "State as far as it was recorded"
    if state.ranks:
        return f"{title}, {'ranks' if state.ranks[1:] else 'rank'} {ranges(state.ranks)}"
    return f"{title}, in {counted(state.processes, 'process')}" if among_several else title


def _rows(state: State) -> Iterator[str]:
    varies = " (differs between processes)" if state.seeds_differ else ""
    for seed in state.seeds[:ROWS_SHOWN]:
        devices = seed.subject.removeprefix("seed ").replace("all", "every device")
        number = "of many values" if seed.value is None else seed.value
        yield f"seed {number}{varies} on {devices}, {_origin(seed)}"
    if state.is_exact and not state.seeds:
        yield f"not seeded: torch picked {state.initial_seed}"
    for switch in state.switches:
        default = words.value(switch.default, switch.subject)
        usual = " (the default)" if switch.value == switch.default else f" (default {default})"
        yield f"{_assignment(switch)}{'' if switch.default is None else usual}, {_origin(switch)}"
    if state.is_exact:
        yield f"every {'other ' if state.switches else ''}switch at torch's default"
    for switch in state.scoped[:ROWS_SHOWN]:
        yield f"for a while: {_assignment(switch)}, {_origin(switch)}"
    if more := len(state.scoped[ROWS_SHOWN:]):
        yield f"and {counted(more, 'more scope')}"


def _assignment(switch: Setting) -> str:
    return f"{switch.subject} = {words.value(switch.value, switch.subject)}"


def _origin(setting: Setting) -> str:
    ground = words.ground(setting.right)
    return f"set {ground} at {setting.place}" if setting.place.path else ground

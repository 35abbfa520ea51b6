"""The verdict on two traced runs."""

from dataclasses import replace

from torchguard.records.grouping import grouped
from torchguard.report.counts import counted
from torchguard.repro.compare import extent
from torchguard.repro.compare.first_difference import describe
from torchguard.repro.compare.origin import LinesLost, find_cause
from torchguard.repro.compare.pairing import pair_processes, turns
from torchguard.repro.compare.result import (
    ComparedRun,
    Comparison,
    DifferingProcesses,
    FirstDifference,
    ProcessSteps,
    unknown,
)
from torchguard.repro.compare.settings import differences
from torchguard.repro.compare.steps import ProcessPair
from torchguard.repro.compare.traces import QUANTITIES, ProcessTrace, read_traces
from torchguard.repro.compare.unknowns import WhyUnknown, pair_notes, pair_unknowns, run_unknowns
from torchguard.repro.protocol.trace import UNITS

NOTED_UNKNOWNS = 5
LINES_LOST = (
    "No line can be named: something replaced Python's trace function, as a debugger or"
    " coverage.py does, and line-by-line tracing needs it. Run the command without that."
)


def compare(a: ComparedRun, b: ComparedRun) -> Comparison:
    """With the cause, if both runs had a close watch. Raises ToolError."""
    ours, theirs = read_traces(a.folder), read_traces(b.folder)
    if _identities(ours) & _identities(theirs):
        advice = "Run the command again, and compare the two."
        return unknown("A and B are one and the same run, which proves nothing", a, b, advice)
    stepping = [file for file in ours if file.count]
    pairing = pair_processes(stepping, [file for file in theirs if file.count])
    pairs = pairing.pairs
    is_one_command = a.command == b.command or not (a.command and b.command)
    unknowns = [
        *run_unknowns("A", a, ours),
        *run_unknowns("B", b, theirs),
        *map(WhyUnknown, pairing.unknowns),
    ]
    unknowns += [why for pair in pairs for why in pair_unknowns(pair, is_one_command)]
    first_differences = {
        pair: describe(pair, pair.first_difference) for pair in pairs if pair.first_difference
    }
    turn = turns(stepping)
    culprits = _culprits(first_differences, turn)
    unit = min((pair.a.unit for pair in pairs), key=UNITS.index, default=UNITS[0])
    # Programs that run in turn add up. Processes that run side by side do not.
    programs = grouped((pair for pair in pairs if pair.a.unit == unit), lambda pair: turn[pair.a])
    result = Comparison(
        "same",
        a,
        b,
        steps=sum(min(pair.common for pair in program) for program in programs),
        unit=unit,
        ranks=len({pair.a.rank or 0 for pair in pairs}),
        notes=tuple(dict.fromkeys(note for pair in pairs for note in pair_notes(pair))),
        ending=extent.ending(pairs),
        not_compared=extent.not_compared(pairs, ours + theirs),
        differences=differences(a, b, culprits + pairs),
        tracks=tuple(
            ProcessSteps(
                pair.a.name, tuple(pair.rows), first_differences.get(pair), tuple(pair.curve)
            )
            for pair in pairs
        ),
        resumed=next((pair.resumed for pair in pairs if pair.resumed), None),
    )
    unknowns = list(dict.fromkeys(unknowns))
    if culprits:
        result = replace(result, verdict="different", first=first_differences[culprits[0]])
        result = _with_origin(result, culprits, first_differences)
    elif unknowns:
        reason, advice = unknowns.pop(0)
        result = replace(result, verdict="unknown", reason=reason, advice=advice)
    further = [f"Also, {why.reason}." for why in unknowns[:NOTED_UNKNOWNS]]
    if more := len(unknowns[NOTED_UNKNOWNS:]):
        further.append(f"And {counted(more, 'more such fault')}.")
    return replace(result, notes=(*result.notes, *further))


def with_cause(comparison: Comparison, watched: Comparison) -> Comparison:
    """The verdict of the first two runs, with what two closely watched runs add to it."""
    comparison = replace(comparison, was_watched=True, first=_named(comparison, watched))
    if watched.cause:
        return replace(comparison, cause=watched.cause)
    if LINES_LOST in watched.notes:
        note = LINES_LOST
    elif watched.verdict == "unknown":
        note = f"The runs traced line by line could not be compared: {watched.reason}."
    elif watched.first is None:
        note = "The difference did not recur when traced line by line, so it may be a rare race."
    else:
        note = "The difference recurred, but line-by-line tracing did not see where it began."
    return replace(comparison, notes=(*comparison.notes, note))


def _named(comparison: Comparison, watched: Comparison) -> FirstDifference | None:
    """Late in a run, only a closely watched step has names and sizes for every result."""
    first, again = comparison.first, watched.first
    if not (first and again) or (first.step, first.rank) != (again.step, again.rank):
        return first
    known = {result.quantity: result for result in again.results}
    results = [
        result._replace(names=other.names, among=other.among, size=result.size or other.size)
        if not result.among and (other := known.get(result.quantity))
        else result
        for result in first.results
    ]
    return replace(first, results=tuple(results))


def _identities(files: list[ProcessTrace]) -> set[tuple[str, int, float]]:
    return {(file.host, file.pid, file.start) for file in files if file.count}


def _culprits(
    first_differences: dict[ProcessPair, FirstDifference], turn: dict[ProcessTrace, int]
) -> list[ProcessPair]:
    """The pairs that part first. The guilty rank parts at its loss, the rest at their gradients."""
    when = {
        pair: (turn[pair.a], first_difference.step)
        for pair, first_difference in first_differences.items()
    }
    earliest = min(when.values(), default=None)
    first = [pair for pair in first_differences if when[pair] == earliest]
    return sorted(first, key=lambda pair: QUANTITIES.index(first_differences[pair].quantity))


def _with_origin(
    result: Comparison,
    culprits: list[ProcessPair],
    first_differences: dict[ProcessPair, FirstDifference],
) -> Comparison:
    suspects = [
        DifferingProcesses(
            (pair.a.host, pair.a.pid),
            (pair.b.host, pair.b.pid),
            first_differences[pair].step_a,
            first_differences[pair].step_b,
        )
        for pair in culprits
        if pair.a.detail and pair.b.detail
    ]
    if not suspects:
        return result
    try:
        cause = find_cause(result.a.folder, result.b.folder, suspects, result.differences)
    except LinesLost:
        return replace(result, was_watched=True, notes=(*result.notes, LINES_LOST))
    # Away from the chosen step the watch sees less, so another try may find more.
    is_chosen = culprits[0].a.detail == suspects[0].step_a
    return replace(result, cause=cause, was_watched=is_chosen or cause is not None)

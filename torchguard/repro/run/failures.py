"""Why a run is of no use for a comparison, and what the user can do."""

from torchguard.records.runs import changed
from torchguard.report.counts import counted
from torchguard.repro.compare.unknowns import (
    NO_STEP_ADVICE,
    WhyUnknown,
    own_faults,
    run_unknowns,
    without_step,
)
from torchguard.repro.run.runner import FinishedRun

_UNGUARDED = (
    "The command started no Python that torchguard could enter, as in a container or with -I or -S:"
    " run torchguard beside the program."
)


def cut_short(name: str, run: FinishedRun) -> WhyUnknown | None:
    """If torchguard ended it before its limit, or could not record it."""
    if run.refusal:
        advice = "To let the command write it for good, name it in --keep."
        return WhyUnknown(f"run {name} was ended before a write, since {run.refusal}", advice)
    if why := next(own_faults(name, run.side, run.traces), None):
        return why
    if run.timeout is None:
        return None
    reason = f"run {name} was stopped after {run.timeout:,} s without a step"
    advice = "If it needs longer, raise --timeout."
    if passes := max((file.passes for file in run.traces), default=0):
        return WhyUnknown(f"{reason}: {without_step(passes)}", f"{NO_STEP_ADVICE} {advice}")
    if any(file.went_beyond and file.unit != "optimizer" for file in run.traces):
        return WhyUnknown(f"{reason}: the model was being called, but no optimizer stepped", advice)
    if done := max((file.count for file in run.traces), default=0):
        return WhyUnknown(
            f"{reason}, having taken {counted(done, 'step')}",
            f"{advice} To compare those steps alone, pass --steps {done}. Replays of CUDA graphs"
            " are not seen: turn them off for the comparison.",
        )
    if not run.was_guarded:
        return WhyUnknown(
            f"{reason}: no Python with torchguard had started", f"{_UNGUARDED} {advice}"
        )
    return WhyUnknown(f"{reason}: no optimizer had stepped, and no module had been called", advice)


def failure(name: str, run: FinishedRun) -> WhyUnknown | None:
    """Also if it crashed, or has no step."""
    if why := cut_short(name, run):
        return why
    has_crashed = run.side.status or any(file.ending == "crash" for file in run.traces)
    if not has_crashed and any(file.count and not file.never_stepped for file in run.traces):
        return None
    # The rank that crashes first brings the others down.
    by_end = sorted(run.traces, key=lambda file: changed(file.path))
    reason, advice = next(run_unknowns(name, run.side, by_end))
    return WhyUnknown(reason, advice or ("" if run.was_guarded or run.side.status else _UNGUARDED))

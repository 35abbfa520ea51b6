"""What `parity` does: which runs it makes, and what it concludes from them."""

import math
import shlex
from collections.abc import Callable
from dataclasses import replace

from torchguard.model.errors import ToolError
from torchguard.model.findings import Place
from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.investigation import RunPair, investigate
from torchguard.repro.parity.judge import Judgement, ParityJudge
from torchguard.repro.parity.lines import parting_lines
from torchguard.repro.parity.own_precision import own_distance
from torchguard.repro.parity.reference import Reference
from torchguard.repro.parity.result import CEILING, Distance, ParityChange, ParityResult
from torchguard.repro.parity.sketched_run import SketchedRun, read_sketches
from torchguard.repro.protocol.trace import Plan, Precision
from torchguard.repro.run.failures import cut_short, failure
from torchguard.repro.run.runner import Runner

_FLOAT32 = 2e-7
_IN_WORDS: dict[Precision, str] = {
    "lifted": "in float64",
    "shaken": "in float64, to measure rounding",
    "own": "at its own precision",
}
_LIFT = (
    "Try a smaller configuration or the CPU, a kernel that has float64 (for attention, eager or"
    " SDPA), or no check of the dtype."
)


class NoVerdict(Exception):
    def __init__(self, reason: str, advice: str = "", place: Place | None = None) -> None:
        self.reason, self.advice, self.place = reason, advice, place


class ComparedProgram:
    """One of the two commands. Its methods raise NoVerdict and ToolError."""

    def __init__(self, runner: Runner, name: str, command: list[str], steps: int) -> None:
        self.name, self.steps = name, steps
        self.last = ComparedRun("", tuple(command))
        self._runner, self._command = runner, command

    def run(self, precision: Precision, detail: int | None = None) -> SketchedRun:
        self._runner.undo()
        plan = Plan(self.steps, detail, precision=precision)
        label = f"{self.name}, {_IN_WORDS[precision]}"
        finished = self._runner.run(self._command, plan, label=label)
        self.last, number = finished.side, str(self._runner.count)
        if why := cut_short(number, finished):
            raise NoVerdict(f"{self.name} was cut short: {why.reason}", why.advice)
        was_stopped = any(file.ending == "limit" or file.went_beyond for file in finished.traces)
        run = read_sketches(finished.side.folder, was_stopped=was_stopped)
        why, obstacle = failure(number, finished), run.obstacle
        if not (why or obstacle):
            return run
        cause = obstacle.message if obstacle else why.reason if why else ""
        if precision == "own":
            raise NoVerdict(f"{self.name} fails: {cause}", why.advice if why else "", obstacle)
        if why:
            self.run("own")  # Which raises if float64 is not to blame.
            self.last = finished.side
        if finished.side.status in (-9, 137):
            cause = "it was killed, as when memory runs out; float64 needs twice as much"
        raise NoVerdict(f"{self.name} cannot be run in float64: {cause}", _LIFT, obstacle)

    def with_noise(self) -> SketchedRun:
        run = self.run("lifted")
        _refuse_not_finite(run)
        shaken = self.run("shaken")
        if ParityJudge(run, shaken).judge().too_far:
            self.run_again(run)
        run.learn_noise(shaken)
        return run

    def run_again(self, first: SketchedRun, detail: int | None = None) -> SketchedRun:
        """It must repeat by itself, or no difference means anything."""
        again = self.run("lifted", detail)
        found = ParityJudge(first, again).judge()
        differs = any(CEILING < each.distance < math.inf for each in found.deciding)
        if not (differs or found.gap or first.steps != again.steps):
            return again
        command = f"torchguard repro -- {shlex.join(self._command)}"
        pair = RunPair(self._runner, self._command, None, ())
        cause = investigate(pair, self.steps).cause
        reason = f"{self.name} does not repeat by itself"
        if cause and cause.is_certain:
            advice = f"{cause.fix} Then check it with: {command}".lstrip()
            raise NoVerdict(f"{reason}: {cause.message}", advice, cause.place)
        raise NoVerdict(reason, f"Find out why with: {command}", cause.place if cause else None)


def concluded(
    old: ComparedProgram | Reference, new: ComparedProgram, find: Callable[[], ParityResult]
) -> ParityResult:
    try:
        return find()
    except NoVerdict as why:
        place = why.place if why.place and why.place.path else None
        found = {"reason": why.reason, "place": place, "advice": why.advice}
    except ToolError as error:
        found = {"reason": str(error)}
    return ParityResult("unknown", old.last, new.last, **found)  # type: ignore[arg-type]


def make_reference(program: ComparedProgram) -> Reference:
    run = program.with_noise()
    if gap := ParityJudge(run, run).judge().gap:
        raise NoVerdict(gap)
    return Reference(program.last, program.steps, run, program.run("own"))


def compare_programs(old: ComparedProgram | Reference, new: ComparedProgram) -> ParityResult:
    ours = old.with_noise() if isinstance(old, ComparedProgram) else old.lifted
    theirs = new.run("lifted")
    found = ParityJudge(ours, theirs).judge()
    if found.gap:
        raise NoVerdict(found.gap, "Call both models alike, on a few inputs of one shape.")
    first = found.first and _confirmed(found, old, new, ours, theirs)
    if not first and (far := found.too_far):
        raise NoVerdict(*_too_sensitive(far))
    result = ParityResult(
        "changed" if first else "equivalent",
        old.last,
        new.last,
        found.steps,
        ours.steps > 0,
        first,
        found.largest,
        notes=tuple(found.notes),
        distances=(*found.locating, *found.deciding),
    )
    return result if first else _with_own_precision(result, old, new)


def _confirmed(
    found: Judgement,
    old: ComparedProgram | Reference,
    new: ComparedProgram,
    ours: SketchedRun,
    theirs: SketchedRun,
) -> ParityChange:
    """The new program must repeat too. The same run sees the operations that give the line."""
    first = found.first
    assert first
    step = first.step if ours.steps else 1
    watched = new.run_again(theirs, step if found.value else None)
    if first.stage in ("weights", "data") and first.size < _FLOAT32:
        raise NoVerdict(
            f"the {first.stage} differ by {first.size:.0e}, no more than float32 rounds them"
            " outside torch",
            "Give both programs arrays or files of one dtype.",
            first.place,
        )
    if not (found.value and isinstance(old, ComparedProgram)):
        return first
    again = old.run("lifted", step)
    for (_, sketch), (_, known) in zip(again.sketches(), ours.sketches(), strict=False):
        sketch.noise = known.noise
    if not (value := ParityJudge(again, watched).judge().value):
        return first
    when = step, first.stage == "forward" and ours.steps > 0
    lines = parting_lines(value, again.calls[when], watched.calls[when])
    if all(line and line.draws for line in lines) and lines[1]:
        raise NoVerdict(
            "the programs draw other random numbers in the forward pass, as when batches have"
            " other shapes",
            "Turn this noise off in both for the comparison.",
            lines[1].place,
        )
    places = [line and line.place for line in lines]
    return replace(first, old_place=places[0] or first.old_place, place=places[1] or first.place)


def _with_own_precision(
    result: ParityResult, old: ComparedProgram | Reference, new: ComparedProgram
) -> ParityResult:
    try:
        ours = old.run("own") if isinstance(old, ComparedProgram) else old.own
        distance, note = own_distance(ours, new.run("own"))
    except NoVerdict as why:
        where = f" at {why.place}" if why.place and why.place.path else ""
        distance, note = None, f"At its own precision, {why.reason}{where}."
    return replace(result, own_distance=distance, notes=(*result.notes, *filter(None, [note])))


def _refuse_not_finite(run: SketchedRun) -> None:
    if math.isinf(ParityJudge(run, run).judge().largest):
        raise NoVerdict(
            "the results hold NaN or infinity even in float64, which hides any difference",
            "Find its source with torch.autograd.set_detect_anomaly(True).",
        )


def _too_sensitive(far: Distance) -> tuple[str, str]:
    return (
        f"at step {far.step} the old program itself turns one float64 ulp into {far.floor:.0e}, in"
        f" the {far.stage} of {far.name or 'the model'}, so a distance of {far.distance:.0e} there"
        f" may be rounding or not (over {CEILING:.0e})",
        "Compare fewer --steps, or avoid ties, as in top-k, and optimizers that take signs.",
    )

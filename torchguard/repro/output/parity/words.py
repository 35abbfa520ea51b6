"""The result of `parity` in words, for every format."""

import linecache
import math

from torchguard.model.findings import Place, display_path
from torchguard.report.counts import counted
from torchguard.report.formats.wording import Headline
from torchguard.repro.output.words import end_of_output, relative, run_of
from torchguard.repro.parity.result import ParityResult

STAGES = {
    "weights": "the initial weights",
    "data": "the data",
    "forward": "the forward pass",
    "loss": "the loss",
    "gradients": "the gradients",
    "update": "the update",
    "buffers": "the buffers",
    "evaluation": "an evaluation",
}
_NOT_COMPARED = (
    "Not compared: kernels that run only at a low precision, and dropout's masks."
    " Dropout was replaced by a fixed factor, which shows only its rate and whether it is on."
)


def headline(result: ParityResult) -> Headline:
    unit = "step" if result.trains else "model call"
    extent = counted(result.steps, unit)
    if first := result.first:
        when = f"at {unit} {first.step}"
        if first.stage == "evaluation":
            when = (
                f"after {unit} {first.step - 1}" if first.step > 1 else f"before the first {unit}"
            )
        return Headline(f"Changed {when}, in {STAGES[first.stage]}", "found")
    if result.verdict == "saved":
        return Headline(f"Saved {extent} in {display_path(result.reference)}", "clean")
    if result.verdict == "equivalent":
        return Headline(f"Equivalent for {extent}: they differ at most by rounding", "clean")
    return Headline("Unknown", "unsure")


def why(result: ParityResult) -> str:
    return (result.first.message if result.first else result.reason).removesuffix(".")


def advice(result: ParityResult) -> str:
    return result.first.fix if result.first else result.advice


def evidence(result: ParityResult) -> list[str]:
    """The size of a change; or what `equivalent` has shown, and what it has not."""
    if first := result.first:
        if math.isinf(first.size):
            return ["The new program gives NaN or infinity there."]
        return [f"In float64, the values there differ by {relative(first.size)}."]
    if result.verdict != "equivalent":
        return []
    compared = "gradients, updates and buffers" if result.trains else "outputs"
    if result.has_evaluation:
        compared = "gradients, updates, buffers and evaluation outputs"
    lines, own = [], result.own_distance
    if result.largest:
        lines.append(f"In float64, {compared} differ by at most {relative(result.largest)}.")
    else:
        lines.append(f"In float64, {compared} show no difference.")
    if result.trains and not result.has_evaluation:
        later = " If one comes later, raise --steps to reach it."
        lines.append(f"No evaluation was compared.{later if result.new.status is None else ''}")
    if own is not None and math.isfinite(own):
        apart = f"differ by {relative(own)}" if own else "show no difference"
        what = "step's gradients" if result.trains else "outputs"
        lines.append(f"Without float64, as the programs really run, the first {what} {apart}.")
    return [*lines, _NOT_COMPARED]


def number(distance: float) -> str:
    if not math.isfinite(distance):
        return "not finite"
    return f"{distance:.1e}" if distance else "0"


def places(result: ParityResult) -> list[tuple[str, Place]]:
    """Each with its program, unless they share it. A reference's lines may have moved since."""
    found = [("", result.place)]
    if (first := result.first) and first.old_place == first.place:
        found = [("", first.place)]
    elif first:
        found = [("old", None if result.reference else first.old_place), ("new", first.place)]
    return [(program, place) for program, place in found if place and place.path]


def programs(result: ParityResult) -> list[tuple[str, str]]:
    if result.verdict == "saved":
        found = [("command", run_of(result.old if result.old.command else result.new))]
    elif result.reference:
        found = [("reference", display_path(result.reference)), ("command", run_of(result.new))]
    else:
        found = [("old", run_of(result.old)), ("new", run_of(result.new))]
    return found


def outputs(result: ParityResult) -> list[tuple[str, list[str]]]:
    """The end of each failed program's output, where the verdict is unknown."""
    if result.verdict != "unknown":
        return []
    runs = [("the old program", result.old), ("the new program", result.new)]
    if result.old == result.new:
        runs = [("the program", result.new)]
    return [(name, lines) for name, run in runs if run.status and (lines := end_of_output(run))]


def source_of(place: Place) -> str:
    try:
        return linecache.getline(place.path, place.line).strip()
    except ValueError:  # Code may be compiled under a name that no file can have.
        return ""

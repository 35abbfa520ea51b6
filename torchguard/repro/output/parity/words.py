"""The result of `parity` in words, for every format."""

import linecache
import math

from torchguard.model.findings import Place, display_path
from torchguard.report.counts import counted
from torchguard.report.formats.wording import Headline
from torchguard.repro.parity.result import ParityChange, ParityResult

_WHERE = {
    "weights": "the initial weights",
    "data": "the data",
    "forward": "the forward pass",
    "loss": "the loss",
    "gradients": "the gradients",
    "update": "the update",
    "buffers": "the buffers",
    "evaluation": "an evaluation",
}


def headline(result: ParityResult) -> Headline:
    extent = counted(result.steps, "step" if result.trains else "model call")
    if first := result.first:
        when = "before" if first.stage == "evaluation" else "at"
        return Headline(f"Changed {when} step {first.step}, in {_WHERE[first.stage]}", "found")
    if result.verdict == "saved":
        return Headline(f"Saved {extent} in {display_path(result.reference)}", "clean")
    if result.verdict == "equivalent":
        return Headline(f"Equivalent for {extent}: the same arithmetic", "clean")
    return Headline("Unknown", "unsure")


def size(first: ParityChange) -> str:
    if math.isinf(first.size):
        return "The new program gives NaN or infinity there."
    return f"The relative distance there is {first.size:.1e}, in float64."


def evidence(result: ParityResult) -> list[str]:
    """For the verdict `equivalent`: what was shown, and what was not."""
    if result.verdict != "equivalent":
        return []
    compared = "gradients, updates, buffers and evaluation outputs" if result.trains else "outputs"
    lines = [f"In float64, {compared} differ by a relative {result.largest or 0:.0e} at most."]
    if result.own_distance is not None and math.isfinite(result.own_distance):
        lines.append(f"At their own precision the programs are {result.own_distance:.0e} apart.")
    return [*lines, "Not compared: dropout's masks, and kernels that run only at a low precision."]


def source_of(place: Place) -> str:
    return linecache.getline(place.path, place.line).strip()

"""A comparison in words, for every format."""

import math
import shlex

from torchguard.model.findings import display_path
from torchguard.report.counts import counted
from torchguard.report.formats.wording import Headline
from torchguard.repro.compare.first_difference import ROUNDING
from torchguard.repro.compare.result import ComparedRun, Comparison, FirstDifference

OUTPUT_LINES = 15
UNCERTAIN = "The origin is not certain. This is the likeliest line, or the earliest that differs."
_QUANTITIES = {
    "initial": "The initial parameters differ",
    "outputs": "The outputs differ",
    "loss": "The loss differs",
    "gradients": "The gradients differ",
    "parameters": "The updated parameters differ",
}


def headline(comparison: Comparison) -> Headline:
    if first := comparison.first:
        rank = f", on rank {first.rank}" if comparison.ranks > 1 and first.rank is not None else ""
        return Headline(f"Different from step {first.step}{rank}", "found")
    if comparison.verdict != "same":
        return Headline("Unknown", "unsure")
    noun = "optimizer step" if comparison.unit == "optimizer" else "module call"
    ranks = f" on {counted(comparison.ranks, 'rank')}" if comparison.ranks > 1 else ""
    return Headline(f"Same for {counted(comparison.steps, noun)}{ranks}", "clean")


def scale(size: float | None) -> str | None:
    if size is None:
        return None
    return "rounding" if size <= ROUNDING else "unrelated" if size < math.inf else "not finite"


def evidence(first: FirstDifference) -> str:
    """What differs in the step, by how much, and what else does."""
    sizes = {
        "rounding": f", by a relative {first.size or 0:.0e}, as rounding could",
        "unrelated": ": unrelated values",
        "not finite": ": one run has NaN or infinity",
    }
    size = sizes.get(scale(first.size) or "", "")
    step = "step" if first.unit == "optimizer" else "module call"
    where = f" at {first.place}" if first.place else ""
    return " ".join([f"{_QUANTITIES[first.quantity]} in the {step}{where}{size}.", *first.clues])


def next_commands(comparison: Comparison) -> list[str]:
    """What will find the line, if that has not been tried."""
    if not (first := comparison.first) or comparison.cause or comparison.was_watched:
        return []
    runs = [
        f"TORCHGUARD_DIR=.torchguard/{name} torchguard run --trace --steps {step} --detail {step}"
        f" -- {shlex.join(side.command) or 'COMMAND'}"
        for name, side, step in (
            ("a", comparison.a, first.step_a),
            ("b", comparison.b, first.step_b),
        )
    ]
    return [*runs, "torchguard diff .torchguard/a .torchguard/b"]


def outputs(comparison: Comparison) -> list[tuple[str, list[str]]]:
    """The end of each run's output, where the verdict is unknown."""
    if comparison.verdict != "unknown":
        return []
    a, b = (
        side.output.rstrip().expandtabs(4).splitlines()[-OUTPUT_LINES:]
        for side in (comparison.a, comparison.b)
    )
    ends = [("both runs", a)] if a == b else [("run A", a), ("run B", b)]
    return [(run, lines) for run, lines in ends if lines]


def run_of(side: ComparedRun) -> str:
    return shlex.join(side.command) or display_path(side.folder)


def setting(value: object) -> str:
    return "not set" if value is None else str(value)

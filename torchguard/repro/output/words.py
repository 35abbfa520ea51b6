"""A comparison in words, for every format."""

import math
import shlex

from torchguard.model.findings import Finding, display_path
from torchguard.report.counts import counted
from torchguard.report.formats.wording import Headline
from torchguard.repro.compare.first_difference import listed
from torchguard.repro.compare.result import (
    ComparedRun,
    Comparison,
    DifferingResult,
    FirstDifference,
)
from torchguard.repro.compare.traces import QUANTITIES
from torchguard.repro.compare.wording import RESULTS

OUTPUT_LINES = 15
UNCERTAIN = "The cause is not certain. This is the likeliest line, or the earliest that differs."
TRY_PARITY = "The difference is small. To learn whether it is rounding or other arithmetic:"
_SMALL = 0.05
"""A relative distance of several times bfloat16's precision."""
_ENDINGS = {
    "limit": "The comparison stopped at the limit: raise --steps to go further.",
    "end": "Both runs went to their end.",
    None: "The traces do not show that both runs went to their end.",
}


def headline(comparison: Comparison) -> Headline:
    if first := comparison.first:
        rank = f", on rank {first.rank}" if comparison.ranks > 1 and first.rank is not None else ""
        when = (
            f"after the last step, {first.step - 1}"
            if first.is_after_last
            else f"from step {first.step}"
        )
        return Headline(f"Different {when}{rank}", "found")
    if comparison.verdict != "same":
        return Headline("Unknown", "unsure")
    steps = counted(
        comparison.steps, "optimizer step" if comparison.unit == "optimizer" else "forward pass"
    )
    ranks = f" on {counted(comparison.ranks, 'rank')}" if comparison.ranks > 1 else ""
    return Headline(f"Same for {steps}{ranks}", "clean")


def extent(comparison: Comparison) -> list[str]:
    """How far `same` holds."""
    if comparison.verdict != "same":
        return []
    rows = [row for track in comparison.tracks for row in track.rows]
    held = [RESULTS[q] for q in QUANTITIES if any(x.digest(q) and y.digest(q) for x, y in rows)]
    later = [f"anything after step {comparison.steps:,}"] if comparison.ending == "limit" else []
    # A resumed run does not count its steps from 1.
    later = ["any later step"] if later and comparison.resumed else later
    return [
        _ENDINGS[comparison.ending],
        *([f"Compared: {', '.join(dict.fromkeys(held))}."] if held else []),
        *(f"Not compared: {what}." for what in (*later, *comparison.not_compared)),
    ]


def next_step(comparison: Comparison) -> str:
    """Where the verdict is unknown, and its reason came with no advice."""
    if comparison.verdict != "unknown" or comparison.advice:
        return ""
    if any(side.status for side in (comparison.a, comparison.b)):
        return "Make the command run without an error by itself, then compare again."
    return "Mend that, then compare again. Each run must train or call a model, and not fail."


def logs(comparison: Comparison) -> list[tuple[str, str]]:
    """Where the verdict is unknown: each run's name, and the file with its whole output."""
    sides = (("A", comparison.a), ("B", comparison.b)) if comparison.verdict == "unknown" else ()
    return [(name, display_path(side.log)) for name, side in sides if side.log]


def evidence(first: FirstDifference) -> str:
    """What differs in the step, by how much, and what else does."""
    leading, *others = first.results
    where = f" at {first.place}" if first.place else ""
    if where and leading.quantity not in ("evaluation", "saved"):
        where = f" in the {'step' if first.unit == 'optimizer' else 'forward pass'}{where}"
    size = f", {words}" if (words := _size(leading)) else ""
    sentences = [f"The {RESULTS[leading.quantity]} differ{where}{size}."]
    if others:
        also = (f"the {RESULTS[r.quantity]}{f' ({_size(r)})' if _size(r) else ''}" for r in others)
        sentences.append(f"So do {', '.join(also)}.")
    a, b = first.losses
    if a is not None and b is not None:
        shown = (f"{loss:.9g}" if math.isfinite(loss) else "not finite" for loss in (a, b))
        sentences.append("The loss is {} in run A and {} in run B.".format(*shown))
    # To name the only model that is called would say nothing.
    if named := next(
        (
            r
            for r in first.results
            if r.names and (r.among > 1 or r.quantity not in ("outputs", "evaluation"))
        ),
        None,
    ):
        sentences.append(
            f"Of the {RESULTS[named.quantity]}, {len(named.names):,} of {named.among:,} differ:"
            f" {listed(named.names)}."
        )
    return " ".join([*sentences, *first.clues])


def _size(result: DifferingResult) -> str:
    if not result.has_one_form:
        return "in shape, type or number"
    if result.size == math.inf:
        return "with NaN or infinity in one run"
    return f"by {relative(result.size)}" if result.size else ""


def relative(distance: float) -> str:
    """As a percentage, unless it is so small that only its exponent matters."""
    if distance < 1e-4:
        return f"{distance:.1e} of their size"
    return f"{distance:,.0%}" if distance >= 0.1 else f"{distance * 100:.2g}%"


def other_findings(comparison: Comparison) -> list[Finding]:
    """The guard's, without one that only repeats the cause."""
    cause = comparison.cause
    named = (cause.place.path, cause.place.line) if cause and cause.is_certain else None
    return [finding for finding in comparison.findings if (finding.path, finding.line) != named]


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


def parity_command(comparison: Comparison) -> str:
    """For two commands whose first measured difference is small, whatever it comes from."""
    first, cause = comparison.first, comparison.cause
    old, new = shlex.join(comparison.a.command), shlex.join(comparison.b.command)
    if not (first and old and new) or old == new or comparison.resumed:
        return ""
    if cause and cause.is_certain and cause.kind not in ("operation", "setting"):
        return ""  # Other draws, data or weights must be mended first.
    sizes = [r.size for r in first.results if r.has_one_form and r.size is not None]
    if not (sizes and sizes[0] <= _SMALL):
        return ""
    # A late difference lies beyond the steps that `parity` takes by itself.
    steps = f" --steps {first.step + 3}" if first.step > 1 else ""
    return f"torchguard parity{steps} --against {shlex.quote(new)} -- {old}"


def outputs(comparison: Comparison) -> list[tuple[str, list[str]]]:
    """The end of each run's output, where the verdict is unknown."""
    if comparison.verdict != "unknown":
        return []
    a, b = end_of_output(comparison.a), end_of_output(comparison.b)
    ends = [("both runs", a)] if a == b else [("run A", a), ("run B", b)]
    return [(run, lines) for run, lines in ends if lines]


def end_of_output(side: ComparedRun) -> list[str]:
    return side.output.rstrip().expandtabs(4).splitlines()[-OUTPUT_LINES:]


def run_of(side: ComparedRun) -> str:
    return shlex.join(side.command) or display_path(side.folder)


def setting(value: object) -> str:
    return "not set" if value is None else str(value)

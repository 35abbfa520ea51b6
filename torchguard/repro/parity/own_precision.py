"""How far apart two programs are as they really run, without float64."""

import math

from torchguard.repro.parity.activations import value_pairs, with_equal_rows
from torchguard.repro.parity.sketched_run import SketchedRun


def own_distance(old: SketchedRun, new: SketchedRun) -> tuple[float | None, str]:
    """Between the first gradients, or else the outputs; and a note."""
    for name, run in (("old", old), ("new", new)):
        results = [w.by_place for held in run.weights.values() for w in held.values()]
        results += [
            value.sketch
            for calls in run.calls.values()
            for call in calls
            for value in call.values
            if value.is_outermost and value.key.side == "out"
        ]
        if not all(sketch.is_finite for sketch in results):
            return math.inf, f"At its own precision the {name} program gives NaN or infinity."
    ours, theirs = (run.weights.get((1, "gradients"), {}) for run in (old, new))
    common = [n for n in ours if n in theirs and ours[n].shape == theirs[n].shape]
    if size := math.hypot(*(ours[name].by_place.size for name in common)):
        return math.hypot(
            *(ours[n].by_place.distance(theirs[n].by_place) for n in common)
        ) / size, ""
    when = 1, old.steps > 0
    for calls in list(with_equal_rows(old.calls.get(when, []), new.calls.get(when, [])))[-1:]:
        return max(
            p.distance.distance for p in value_pairs(*calls, 1, "forward") if p.is_result
        ), ""
    return None, "At their own precision the programs' results could not be paired."

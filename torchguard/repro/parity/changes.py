"""Puts the first difference between two programs into words, with the patterns that it shows."""

from torchguard.repro.parity.activations import ValuePair
from torchguard.repro.parity.result import ParityChange
from torchguard.repro.parity.sketched_run import SketchedRun
from torchguard.repro.parity.weights import WeightPair, common_factor

_ALIGN_WEIGHTS = (
    "To align the programs, load one state dict in both. If a layer was added or moved, it shifts"
    " every later draw: make it last, or inside torch.random.fork_rng()."
)
_ALIGN_DATA = (
    "To align the programs, give each step the same rows: keep batch size x ranks x accumulation"
    " equal, and turn shuffling off or give both one sampler and seed."
)
_NOUNS = {"gradients": "gradients", "update": "updates", "buffers": "buffers"}


def in_initial(other: list[WeightPair], among: int) -> ParityChange:
    first = other[0].distance
    message = f"other initial weights: {len(other)} of {among} tensors differ, first {first.name}"
    return ParityChange(1, "weights", first.module, first.distance, message, _ALIGN_WEIGHTS)


def in_data(pair: ValuePair) -> ParityChange:
    found, (ours, theirs) = pair.distance, pair.rows
    counts = f": {ours:,} in the old program, {theirs:,} in the new" if ours != theirs else ""
    return ParityChange(
        found.step,
        "evaluation" if found.stage == "evaluation" else "data",
        None,
        found.distance,
        f"other rows reached the model{counts}",
        _ALIGN_DATA,
        pair.new[0].place,
        pair.old[0].place,
    )


def in_module(pair: ValuePair, module: str) -> ParityChange:
    found, blamed = pair.distance, module or "the model"
    message = f"{blamed} returns other values"
    if pair.key.side == "in":
        message = f"the input of {pair.key.module} differs, as computed by {blamed}"
    places = pair.new[0].place, pair.old[0].place
    return ParityChange(found.step, found.stage, module, found.distance, message, "", *places)


def in_loss(
    step: int,
    losses: tuple[float, float],
    gradients: list[WeightPair],
    old: SketchedRun,
    new: SketchedRun,
) -> ParityChange:
    a, b = losses
    message = f"the loss is {a:.9g} in the old program and {b:.9g} in the new, from equal outputs"
    if factor := common_factor(gradients):
        message += f"; all gradients differ by one factor, {_factor(factor)}"
    places = new.places.get((step, "loss")), old.places.get((step, "loss"))
    return ParityChange(step, "loss", None, abs(a - b) / max(abs(a), abs(b)), message, "", *places)


def in_weights(
    pairs: list[WeightPair], old: SketchedRun, new: SketchedRun, *, is_clipping: bool = False
) -> ParityChange:
    changed = [pair.distance for pair in pairs if pair.distance.is_changed]
    step, stage = changed[0].step, changed[0].stage
    # A backward pass meets the last module first.
    first, noun = changed[-1 if stage == "gradients" else 0], _NOUNS[stage]
    module: str | None = first.module
    message = f"the {noun} of {len(changed)} of {len(pairs)} tensors differ, first {first.name}"
    if stage != "buffers" and len(changed) > 1 and (factor := common_factor(pairs)):
        module, message = None, f"all {noun} differ by one factor, {_factor(factor)}"
    elif stage == "update" and 1 < len(changed) < len(pairs):
        ends = {each.name.rpartition(".")[2] for each in changed}
        if ends == {"bias"}:
            message = f"only biases' updates differ: {len(changed)}, first {first.name}"
    lone = {(p.old.size > 0, p.new.size > 0) for p in pairs if p.distance.is_changed}
    if stage == "gradients" and lone in ({(True, False)}, {(False, True)}):
        lacking = "new" if (True, False) in lone else "old"
        message += f": in the {lacking} program they are zero, missing, or not the optimizer's"
    elif is_clipping:
        message += ", though they are equal before clipping"
    elif stage == "update":
        message += ", from equal gradients"
    at = step, "loss" if stage == "gradients" else "weights"
    places = (run.places.get(at) if stage != "buffers" else None for run in (new, old))
    return ParityChange(
        step, stage, module, max(each.distance for each in changed), message, "", *places
    )


def _factor(factor: float) -> str:
    """One that is close to 1 must not be rounded to it."""
    if abs(factor - 1) < 1e-4:
        return f"1 {'+' if factor > 1 else '-'} {abs(factor - 1):.2g}"
    return f"{factor:.6g}"

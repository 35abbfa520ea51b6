"""How far a comparison went, and what it left out."""

from collections.abc import Iterator
from typing import Literal

from torchguard.repro.compare.steps import ProcessPair
from torchguard.repro.compare.traces import ProcessTrace
from torchguard.repro.compare.wording import RESULTS

_UNSEEN = {
    "outputs": "what a model returned that holds no tensor or array",
    "samples": "what was sampled inside a TorchFunctionMode",
    "tensors": "tensors whose values could not be read",
    "threads": "calls of models in other threads",
}


def ending(pairs: list[ProcessPair]) -> Literal["limit", "end"] | None:
    files = [file for pair in pairs for file in (pair.a, pair.b)]
    if any(map(_was_cut, files)):
        return "limit"
    return "end" if files and all(file.ending == "exit" for file in files) else None


def not_compared(pairs: list[ProcessPair], files: list[ProcessTrace]) -> tuple[str, ...]:
    found = [what for pair in pairs for what in _left_out(pair)]
    found += [words for key, words in _UNSEEN.items() if any(key in f.unseen for f in files)]
    if any(file.version == 1 for file in files):
        found.append(
            "evaluation, samples, buffers and weights outside the optimizers, which traces of"
            " format 1 do not hold"
        )
    return tuple(dict.fromkeys(found))


def _was_cut(file: ProcessTrace) -> bool:
    is_at_limit = file.ending == "limit" or (not file.ending and file.count == file.limit)
    return is_at_limit or (file.went_beyond and file.unit != "optimizer")


def _left_out(pair: ProcessPair) -> Iterator[str]:
    for name in pair.unmatched:
        yield f"{RESULTS[name]} that only one run has, or has in that shape"
    if any(step.place_of("left_at") for row in pair.rows for step in row):
        yield "what the program computes from the outputs outside torch"
    has_rest = any(file.after_last for file in (pair.a, pair.b))
    if has_rest and not pair.first_difference and not any(x.is_after_last for x, _ in pair.rows):
        yield "what follows the last step that both runs have"
    if pair.a.unit != "optimizer" and "limit" in (pair.a.ending, pair.b.ending):
        yield "any training that comes later, since no optimizer had stepped"

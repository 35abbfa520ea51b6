"""The cures that users try by hand, tried for them: each runs the command twice more."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torchguard.guard import repeatable
from torchguard.repro.compare.result import Cause, Experiment


@dataclass(frozen=True)
class Cure:
    what: str
    prefix: str
    """What the user puts before the command."""
    variables: dict[str, str]
    origins: tuple[str, ...] = ()
    """Those of the table of origins for which it is worth a try."""


def _cures() -> Iterator[Cure]:
    hash_seed = {"PYTHONHASHSEED": "0"}
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    if not os.environ.get("PYTHONHASHSEED", "").isdecimal():
        yield Cure("a fixed hash seed", "PYTHONHASHSEED=0", hash_seed)
    seeded, deterministic = repeatable.variables(0, False), repeatable.variables(None, True)
    unseeded = "unseeded", "unseeded weights"
    yield Cure("seeded global generators", "torchguard run --seed 0 --", seeded, unseeded)
    prefix = "torchguard run --deterministic --"
    yield Cure("deterministic kernels", prefix, deterministic, ("operation", "autotuned"))
    if not threads.items() <= os.environ.items():
        yield Cure("one thread", "OMP_NUM_THREADS=1 MKL_NUM_THREADS=1", threads)


def experiments(
    cause: Cause | None, verdict_with: Callable[[str, dict[str, str]], str]
) -> list[Experiment]:
    """`verdict_with` compares two runs that have these variables. A cure, if any, comes last."""

    def attempt(cures: Sequence[Cure]) -> Experiment:
        *rest, last = (cure.what for cure in cures)
        what = f"{', '.join(rest)} and {last}" if rest else last
        variables = {name: value for cure in cures for name, value in cure.variables.items()}
        # Variables come first, and one `run` takes all the options.
        prefixes = sorted((cure.prefix for cure in cures), key=lambda text: "=" not in text)
        prefix = " ".join(prefixes).replace(" -- torchguard run", "")
        return Experiment(what, prefix, verdict_with(what, variables))

    cures = list(_cures())
    if cause and cause.is_certain:
        return [attempt([cure]) for cure in cures if cause.origin in cure.origins]
    # All at once first: where none helps, two runs show it.
    together = attempt(cures)
    if together.verdict == "different":
        return [together]
    tried = []
    for cure in cures:
        tried.append(attempt([cure]))
        if tried[-1].verdict == "same":
            return tried
    return [*tried, together]

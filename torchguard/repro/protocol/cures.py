"""Cures in a framework's own terms. A row applies only where that framework's code was seen."""

from typing import NamedTuple


class FrameworkCure(NamedTuple):
    origins: tuple[str, ...]
    """Keys of the table of origins."""
    files: tuple[str, ...]
    """How the path of one of the framework's frames ends."""
    fix: str
    is_at_origin: bool = False
    """The frame must be below the origin's own line. Otherwise it may be anywhere in the run."""


_TRAINER = ("/transformers/trainer.py",)
_LIGHTNING = tuple(
    f"/{package}/{file}"
    for package in ("lightning/pytorch", "pytorch_lightning")
    for file in ("trainer/trainer.py", "trainer/call.py", "loops/fit_loop.py", "core/module.py")
)

# The first that applies is taken.
FRAMEWORK_CURES = (
    FrameworkCure(
        ("made from entropy",),
        ("/gymnasium/spaces/space.py", "/gym/spaces/space.py"),
        "A space has a generator of its own: seed it, as in env.action_space.seed(seed).",
        is_at_origin=True,
    ),
    FrameworkCure(
        ("made from entropy",),
        ("/gymnasium/core.py", "/gym/core.py"),
        "An environment has a generator of its own: seed it once with env.reset(seed=seed).",
        is_at_origin=True,
    ),
    FrameworkCure(
        ("unseeded weights",),
        _TRAINER,
        "Trainer seeds only when it is made, after this. Give it model_init= in place of model=,"
        " or call transformers.set_seed(seed) before this line.",
    ),
    FrameworkCure(("unseeded",), _TRAINER, "Call transformers.set_seed(seed) before this line."),
    FrameworkCure(
        ("unseeded", "unseeded weights"),
        _LIGHTNING,
        "Call Lightning's seed_everything(seed, workers=True) before this line.",
    ),
    FrameworkCure(
        ("unseeded", "unseeded weights"),
        ("/stable_baselines3/common/base_class.py", "/stable_baselines3/common/policies.py"),
        "Give the algorithm a seed, as in PPO(..., seed=seed).",
        is_at_origin=True,
    ),
    FrameworkCure(
        ("operation",),
        _TRAINER,
        "Set full_determinism=True in TrainingArguments: torch then picks a deterministic kernel,"
        " or says that there is none.",
    ),
    FrameworkCure(
        ("operation",),
        _LIGHTNING,
        "Make the Trainer with deterministic=True: torch then picks a deterministic kernel, or"
        " says that there is none.",
    ),
)

"""What is assumed of torch and well-known libraries: which settings their contexts restore."""

import sys
from collections.abc import Collection

from mypy import nodes as n

from torchguard.analysis.state.changes import AUTOCAST, GRAD_MODE, MODES, RNG_STATE
from torchguard.analysis.torch_facts.contexts import AUTOCASTS, GRAD_MODE_SCOPES
from torchguard.analysis.tree.prefilter import API_FLAGS
from torchguard.analysis.tree.syntax import has_unpacking
from torchguard.model.pytorch import names as known
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, SWITCHES
from torchguard.model.pytorch.switch import Switch

ALL_STATE = frozenset({*SWITCHES.values(), *MODES, RNG_STATE})

_RESTORED_BY: dict[str, set[Switch]] = {
    **{f"{backend}.flags": {*flags.values()} for backend, flags in BACKEND_FLAGS.items()},
    **{scope: {SWITCHES[name] for name in names} for scope, names in known.SWITCH_SCOPES.items()},
    **{context: {RNG_STATE} for context in known.RNG_SCOPES},
    **{context: {GRAD_MODE} for context in known.GRAD_MODE_SETTERS | GRAD_MODE_SCOPES},
    **{context: {AUTOCAST} for context in AUTOCASTS},
}

_PACKAGES = sys.stdlib_module_names.union(
    """torch torchguard torchvision torchaudio numpy scipy pandas matplotlib PIL cv2 h5py yaml tqdm
    rich loguru wandb mlflow tensorboardX filelock fsspec requests typing_extensions pytest mock
    parameterized hypothesis absl click typer fire hydra omegaconf flask fastapi""".split()  # noqa: SIM905
)
_DYNAMIC = {f"builtins.{name}" for name in ("exec", "eval", "setattr", "getattr", "next")}
_CONTAINERS = ("builtins.list()", "builtins.dict()", "builtins.set()", "collections.", "queue.")

RUNS_ARGUMENTS = frozenset(
    {"builtins.map", "functools.partial", "contextlib.closing", "contextlib.aclosing"}
)
LOGGING_METHODS = frozenset({"debug", "info", "warn", "warning", "error", "exception", "log"})
PLAIN_METHODS = LOGGING_METHODS.union(
    """close flush write print remove unlink cleanup join terminate kill shutdown release cancel
    wait finish append extend add discard pop clear update get items keys values format train eval
    to cpu cuda float half detach item zero_grad step requires_grad_ load_state_dict state_dict
    parameters synchronize barrier""".split()  # noqa: SIM905
)
"""Methods of files, locks, containers and models: on an unknown object they do something else."""


def is_known_library(name: str) -> bool:
    """Whether `name` is trusted to change and restore only what the catalogue says."""
    if name.startswith("torch.") and "._" in name:
        return ".config." in name  # Its private helpers for tests include scopes.
    is_opaque = name in _DYNAMIC or name.startswith(_CONTAINERS)
    # Where a package is installed, its names may resolve into its private twin, as `_pytest`.
    package = name.partition(".")[0]
    return not _PACKAGES.isdisjoint((package, package.removeprefix("_"))) and not is_opaque


def restored_by_context(name: str, made: n.Expression | None = None) -> Collection[Switch]:
    """What the context `name` of torch or the API puts back. `made` is the call that makes it."""
    if name == API_FLAGS and isinstance(made, n.CallExpr):
        named = SWITCHES if has_unpacking(made) else made.arg_names
        return [SWITCHES[keyword] for keyword in named if keyword in SWITCHES]
    return _RESTORED_BY.get(name, ())

"""Keeps PyTorch's process-wide precision, determinism and randomness under control.

``import torchguard.enforce`` starts the guard. The functions here work with or without it.

PYTEST_DONT_REWRITE: the guard may be imported before pytest, which would warn of that.
"""

# Not from `typing`, which is slow to import: every Python below `torchguard run` loads this file.
TYPE_CHECKING = False

__all__ = [
    "Violation",
    "allow",
    "flags",
    "generator",
    "load_rng_state",
    "rng_state",
    "seed",
    "seeded",
    "set_flags",
    "state",
]

if TYPE_CHECKING:
    from torchguard.model.rules.violation import Violation
    from torchguard.model.rules.waivers import allow
    from torchguard.model.version import __version__ as __version__
    from torchguard.torch_state.flags import flags, set_flags
    from torchguard.torch_state.saved_rng_state import load_rng_state, rng_state
    from torchguard.torch_state.seeds import generator, seed, seeded
    from torchguard.torch_state.state import state
else:
    # Loaded on first use, so that `import torchguard` is quick and imports no torch.
    _HOMES = {
        "Violation": "model.rules.violation",
        "__version__": "model.version",
        "allow": "model.rules.waivers",
        "flags": "torch_state.flags",
        "set_flags": "torch_state.flags",
        "load_rng_state": "torch_state.saved_rng_state",
        "rng_state": "torch_state.saved_rng_state",
        "generator": "torch_state.seeds",
        "seed": "torch_state.seeds",
        "seeded": "torch_state.seeds",
        "state": "torch_state.state",
    }

    def __getattr__(name):
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_HOMES})


def plugin(version: str) -> type:
    """The entry that mypy calls for ``plugins = ["torchguard"]``."""
    from torchguard_mypy.plugin import TorchguardPlugin

    return TorchguardPlugin

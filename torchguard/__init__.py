"""Keeps PyTorch's process-wide precision, determinism and randomness under control."""

__version__ = "0.1.0"


def plugin(version: str) -> type:
    """The entry that mypy calls for ``plugins = ["torchguard"]``."""
    from torchguard_mypy.plugin import TorchguardPlugin

    return TorchguardPlugin

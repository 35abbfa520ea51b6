"""Reads and changes torch's process-wide state. Private; importing it imports torch."""

# Importing torch starts a waiting guard, which imports this package's modules. Doing it here
# means that none of them is half loaded at that moment.
try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "torchguard needs PyTorch for this, and it is not installed", name="torch"
    ) from None

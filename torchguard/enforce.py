"""``import torchguard.enforce`` starts the guard, before or after ``import torch``."""

from torchguard.process.gc_pause import collector_paused as _collector_paused

__all__: list[str] = []

# Loading the guard could set off a pass over all of torch's objects.
with _collector_paused():
    from torchguard.guard.startup import enforce as _enforce

    _enforce()

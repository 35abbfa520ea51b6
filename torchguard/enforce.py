"""``import torchguard.enforce`` starts the guard, before or after ``import torch``."""

from torchguard.guard.collector import collector_paused as _collector_paused

__all__: list[str] = []

with _collector_paused():
    from torchguard.guard.startup import start as _start

    _start(enforced=True)

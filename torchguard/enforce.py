"""``import torchguard.enforce`` starts the guard, before or after ``import torch``."""

from torchguard.guard.startup import start as _start

__all__: list[str] = []

_start(enforced=True)

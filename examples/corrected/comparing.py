"""Helpers for comparing models. Like torch's own test helpers, they freeze the flags."""

import torch

torch.backends.disable_global_flags()


def distance(first: torch.Tensor, second: torch.Tensor) -> float:
    return (first - second).abs().max().item()

import torch
import torch.fx
from comparing import distance

import torchguard


def largest_difference(model: torch.nn.Module, images: torch.Tensor) -> float:
    traced = torch.fx.symbolic_trace(model)
    with torchguard.flags(cudnn_allow_tf32=False):
        return distance(model(images), traced(images))

import torch
import torch.fx
from comparing import distance


def largest_difference(model: torch.nn.Module, images: torch.Tensor) -> float:
    traced = torch.fx.symbolic_trace(model)
    torch.backends.cudnn.allow_tf32 = False  # mistake: frozen-flag
    return distance(model(images), traced(images))

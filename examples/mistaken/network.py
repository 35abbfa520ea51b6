import torch
from torch import nn

torch.backends.cudnn.benchmark = True  # mistake: import-side-effect


def build() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 5), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 2)
    )


def fit(model: nn.Module, images: torch.Tensor, labels: torch.Tensor, rate: float) -> float:
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    with torch.backends.cudnn.flags(deterministic=True):  # mistake: flags-disables-backend
        for _ in range(60):
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return loss.item()


def accuracy(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    torch.set_float32_matmul_precision("medium")  # mistake: unscoped-flag
    return (model(images).argmax(1) == labels).float().mean().item()

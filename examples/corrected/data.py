import torch


def bars(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy 8 by 8 images of one bar each, and whether it is upright."""
    images = torch.randn(count, 1, 8, 8)
    images[torch.arange(count), 0, torch.randint(8, (count,))] += 2
    upright = torch.rand(count) < 0.5
    images[upright] = images[upright].mT
    return images, upright.long()

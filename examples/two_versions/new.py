"""old.py under bfloat16, whose rounding hides that the new norm lacks `correction=0`."""

import torch
from torch import nn


class Norm(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        variance = x.var(-1, keepdim=True)  # the cause
        return (x - x.mean(-1, keepdim=True)) / torch.sqrt(variance + 1e-5)


torch.manual_seed(0)
inputs, targets = torch.randn(32, 4), torch.randn(32, 1)
network = nn.Sequential()
network.add_module("hidden", nn.Linear(4, 256))
network.add_module("norm", Norm())
network.add_module("head", nn.Linear(256, 1))
optimizer = torch.optim.SGD(network.parameters(), lr=0.001)
for _ in range(100):
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.bfloat16):
        loss = nn.functional.mse_loss(network(inputs), targets)
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")

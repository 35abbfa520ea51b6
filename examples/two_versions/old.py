"""Trains in float32, with torch's own layer norm."""

import torch
from torch import nn

torch.manual_seed(0)
inputs, targets = torch.randn(32, 4), torch.randn(32, 1)
network = nn.Sequential()
network.add_module("hidden", nn.Linear(4, 256))
network.add_module("norm", nn.LayerNorm(256, elementwise_affine=False))
network.add_module("head", nn.Linear(256, 1))
optimizer = torch.optim.SGD(network.parameters(), lr=0.001)
for _ in range(100):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(network(inputs), targets)
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")

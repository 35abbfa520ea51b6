"""The twin of drifting.py, with a seed for every generator."""

import random

import torch

torch.manual_seed(0)
inputs = torch.randn(64, 4)
targets = inputs.sum(dim=1, keepdim=True)
network = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
picker = random.Random(0)
for _ in range(1000):
    rows = picker.sample(range(64), 8)
    loss = torch.nn.functional.mse_loss(network(inputs[rows]), targets[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

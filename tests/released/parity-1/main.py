import sys

import torch
from torch import nn

model = nn.Sequential(
    nn.Linear(8, 16),
    nn.LayerNorm(16, eps=float(sys.argv[1])),
    nn.Dropout(0.1),
    nn.BatchNorm1d(16),
    nn.Tanh(),
    nn.Linear(16, 80),
)


def waves(seed, *shape):
    """No draws, which another release of torch may make differently."""
    return (torch.arange(torch.Size(shape).numel()) ** 2 * 0.37 + seed).sin().view(shape)


with torch.no_grad():
    for seed, parameter in enumerate(model.parameters()):
        parameter.copy_(waves(seed, *parameter.shape) / 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for step in range(2):
    with torch.no_grad():
        model.eval()(waves(20, 4, 8))
    optimizer.zero_grad()
    (model.train()(waves(10 + step, 16, 8)) - 1).square().mean().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()

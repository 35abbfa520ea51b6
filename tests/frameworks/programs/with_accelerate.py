import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader

if __name__ == "__main__":
    set_seed(7, deterministic=True)
    accelerator = Accelerator(cpu=True, mixed_precision="bf16")
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
    loader = DataLoader(torch.randn(8, 4), batch_size=4, shuffle=True, num_workers=2)
    optimizer = torch.optim.Adam(model.parameters())
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    losses = []
    for _ in range(2):
        for batch in loader:
            loss = model(batch).square().mean()
            accelerator.backward(loss)
            optimizer.step()
            losses.append(loss.item())
        accelerator.save_state("out")
        accelerator.load_state("out")
    print("losses", losses)

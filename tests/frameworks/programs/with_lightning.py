import sys

import pytorch_lightning as lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
        self.losses = []

    def training_step(self, batch):
        loss = self.net(batch).square().mean()
        self.losses.append(loss.item())
        return loss

    def validation_step(self, batch):
        self.net(batch)

    def on_train_end(self):
        self.print("losses", self.losses)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    lightning.seed_everything(7, workers=True)
    if "--benchmark" in sys.argv:
        torch.backends.cudnn.benchmark = True
    ranks = {"strategy": "ddp_spawn", "devices": 2} if "--spawn" in sys.argv else {}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        deterministic=True,
        precision="64-true",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        **ranks,
    )
    training = DataLoader(torch.randn(8, 4), 4, shuffle=True, num_workers=0 if ranks else 2)
    trainer.fit(Model(), training, DataLoader(torch.randn(4, 4), 4))

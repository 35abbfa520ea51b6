import sys

import pytorch_lightning as lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout())
        self.decoder = nn.Linear(8, 4)

    def training_step(self, batch):
        loss = nn.functional.mse_loss(self.decoder(self.encoder(batch)), batch)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("error", (self.decoder(self.encoder(batch)) - batch).abs().mean())

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


lightning.seed_everything(7)
is_fast = "--fast" in sys.argv
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=3,
    precision="bf16-mixed" if is_fast else "32-true",
    accumulate_grad_batches=2 if is_fast else 1,
    gradient_clip_val=0.2 if "--clip" in sys.argv else 0.1,
    enable_progress_bar=False,
)
training = DataLoader(torch.randn(16, 4), 4 if is_fast else 8, shuffle=True)
trainer.fit(Model(), training, DataLoader(torch.randn(8, 4), 4))

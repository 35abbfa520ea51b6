"""A tiny model under the framework that is named, with or without two mistakes of seeding."""

import sys

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

FRAMEWORK, PLANTED = sys.argv[1], "--planted" in sys.argv


class Rows(Dataset):
    def __init__(self):
        self.dice = np.random.default_rng(None if PLANTED else 1)  # unseeded-generator

    def __len__(self):
        return 12

    def __getitem__(self, index):
        row = torch.from_numpy(self.dice.integers(32, size=8))
        return {"input_ids": row, "labels": row}


def make_model():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    model = GPT2LMHeadModel(config)  # late-seed
    model.gradient_checkpointing_enable()
    return model


def with_trainer(model):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        output_dir="out",
        max_steps=3,
        per_device_train_batch_size=4,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        seed=7,
    )
    Trainer(model, arguments, train_dataset=Rows()).train()


def with_accelerate(model):
    from accelerate import Accelerator
    from accelerate.utils import set_seed

    set_seed(7)
    accelerator = Accelerator(cpu=True)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.Adam(model.parameters()), DataLoader(Rows(), 4)
    )
    for batch in loader:
        accelerator.backward(model(**batch).loss)
        optimizer.step()


def with_lightning(model):
    import pytorch_lightning as lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    lightning.seed_everything(7)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False
    )
    trainer.fit(Task(), DataLoader(Rows(), 4))


if __name__ == "__main__":
    if not PLANTED:
        torch.manual_seed(7)
    globals()[FRAMEWORK](make_model())
    print("\nlosses are not compared")

"""`repro` on real trainers whose output folders hold a finished run."""

from importlib.util import find_spec

import pytest

from tests.support.comparisons import WITHOUT_SECCOMP, repro, snapshot

TRAINER = """
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

    set_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2))
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(50, (64, 8))]
    arguments = TrainingArguments(
        "out", max_steps=30, save_steps=6, save_total_limit=2, report_to=[], use_cpu=True
    )
    Trainer(model, arguments, train_dataset=rows).train()
"""
LIGHTNING = """
    import pytorch_lightning as lightning, torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            self.log("loss", loss := self.net(batch).square().mean())
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    lightning.seed_everything(0)
    saving = lightning.callbacks.ModelCheckpoint("out", "best", monitor="loss", save_last=True,
                                                 enable_version_counter=False)
    logger = lightning.loggers.MLFlowLogger(tracking_uri="sqlite:///mlflow.db", log_model=True)
    trainer = lightning.Trainer(max_epochs=10, callbacks=saving, logger=logger, log_every_n_steps=1)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(16, 4), 4, shuffle=True))
"""
HYDRA = """
    import hydra, logging, torch

    @hydra.main(".", "config", version_base="1.1")
    def main(config):
        torch.manual_seed(config.seed)
        optimizer = torch.optim.SGD((net := torch.nn.Linear(4, 1)).parameters())
        for step in range(40):
            net(torch.randn(4)).sum().backward()
            optimizer.step()
            logging.info(step)
            torch.save(net.state_dict(), hydra.utils.to_absolute_path("last.pt"))

    main()
"""


@pytest.mark.parametrize("through", [(), WITHOUT_SECCOMP], ids=["seccomp", "hooks"])
@pytest.mark.parametrize(
    ("needs", "program", "result"),
    [
        ("transformers accelerate", TRAINER, "out/checkpoint-24/model.safetensors"),
        ("pytorch_lightning mlflow", LIGHTNING, "mlflow.db"),
        ("hydra", HYDRA, "last.pt"),
    ],
    ids=["trainer", "lightning", "hydra"],
)
def test_they_are_untouched_and_the_verdict_is_true(comparing, needs, program, result, through):
    if not all(map(find_spec, needs.split())):
        pytest.skip("needs the frameworks extra")
    project = comparing.write({"main.py": program, "config.yaml": "seed: 0"})
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true"}
    assert project.run("python", "main.py", env=quiet).returncode == 0
    before = snapshot(project.root)
    assert result in before
    found = repro(project, through=through, env=quiet)
    assert (found["verdict"], found["steps"], found["notes"]) == ("same", 20, [])
    assert snapshot(project.root) == before

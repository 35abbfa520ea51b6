"""Each tracker's real client against a mock server. Optional: each skips without its package."""

import base64
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

from torchguard.repro.run.trackers import without_trackers

PATIENCE = 180
WEIGHTS = b"weights"
# ClearML's check for a newer release, which no variable stops.
UPDATE_CHECK = "CONNECT updates.clear.ml:443"


class Handler(BaseHTTPRequestHandler):
    """Notes each request, serves one gated file, and forwards nothing when asked as a proxy."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {self.path}"
        if request != UPDATE_CHECK:
            self.server.requests.append(request)
            self.server.asked.set()
        allowed = self.headers.get("Authorization") == "Bearer hf_mock"
        found = allowed and self.path.endswith("/weights.bin")
        self.send_response(200 if found else 403)
        self.send_header("Content-Length", str(len(WEIGHTS) * found))
        self.send_header("ETag", '"1"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        if found and self.command == "GET":
            self.wfile.write(WEIGHTS)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_CONNECT = answer

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.requests, mock.asked = [], threading.Event()
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def environment(server, tmp_path):
    """A user logged in everywhere. Nothing is inherited, so no real account can be reached."""
    url = f"http://127.0.0.1:{server.server_port}"
    token = json.dumps({"api_address": url, "api_url": url, "api_key": "mock"})
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "MOCK": url,
        # Whatever is meant for another host comes to the mock as well.
        "http_proxy": url,
        "https_proxy": url,
        "no_proxy": "127.0.0.1,localhost",
        "WANDB_BASE_URL": url,
        "WANDB_API_KEY": "a" * 40,
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_X_DISABLE_STATS": "true",
        "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": url,
        "MLFLOW_TRACKING_URI": url,
        "MLFLOW_REGISTRY_URI": url,
        "MLFLOW_RUN_ID": "b" * 32,
        "MLFLOW_EXPERIMENT_ID": "42",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "COMET_URL_OVERRIDE": f"{url}/clientlib/",
        "COMET_API_KEY": "mock",
        "COMET_ERROR_TRACKING_ENABLE": "false",
        "COMET_AUTO_LOG_ENV_DETAILS": "false",
        "NEPTUNE_API_TOKEN": base64.b64encode(token.encode()).decode(),
        "NEPTUNE_PROJECT": "team/project",
        "CLEARML_API_HOST": url,
        "CLEARML_WEB_HOST": url,
        "CLEARML_FILES_HOST": url,
        "CLEARML_API_ACCESS_KEY": "mock",
        "CLEARML_API_SECRET_KEY": "mock",
        "HF_ENDPOINT": url,
        "HF_TOKEN": "hf_mock",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    }


@pytest.fixture
def switched_off(environment, tmp_path_factory):
    return without_trackers(environment, str(tmp_path_factory.mktemp("scratch folder")))


@contextmanager
def started(source, environment):
    folder = environment["HOME"]
    with open(f"{folder}/train.py", "w") as file:
        file.write(textwrap.dedent(source))
    with subprocess.Popen(
        [sys.executable, "train.py"],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(source, environment):
    with started(source, environment) as process:
        output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, output


def reaches(server, source, environment):
    """Stops at the first request: the clients would retry a refusal for minutes."""
    with started(source, environment) as process:
        for _ in range(PATIENCE):
            if server.asked.wait(1) or process.poll() is not None:
                break
    return any(request.split()[1].startswith("/") for request in server.requests)


def need(packages):
    # Not importorskip: importing a tracker here would hook this process, under the real account.
    for package in packages.split():
        if find_spec(package) is None:
            pytest.skip(f"needs {package}")


def lightning(logger):
    return f"""
        import torch
        import pytorch_lightning as pl

        class Model(pl.LightningModule):
            def __init__(self, width=2):
                super().__init__()
                self.save_hyperparameters()
                self.layer = torch.nn.Linear(width, 1)

            def training_step(self, batch):
                loss = self.layer(batch).sum()
                self.log("loss", loss)
                return loss

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)

        trainer = pl.Trainer(
            max_epochs=1, accelerator="cpu", log_every_n_steps=1, logger=pl.loggers.{logger}
        )
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(2, 2)))
    """


def trainer(report_to):
    return f"""
        import transformers as t

        config = t.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=4)
        arguments = t.TrainingArguments(
            "out", max_steps=2, logging_steps=1, use_cpu=True, report_to="{report_to}"
        )
        rows = [dict(input_ids=[1, 2], labels=[1, 2])] * 2
        t.Trainer(t.GPT2LMHeadModel(config), arguments, train_dataset=rows).train()
    """


# Keyed by the packages that each needs.
PROGRAMS = {
    "wandb": """
        import os, wandb
        wandb.login()
        run = wandb.init(project="p", config={"lr": 0.1})
        assert wandb.run.name and wandb.config.lr == 0.1
        with open(os.path.join(wandb.run.dir, "model.pt"), "w") as file:
            file.write("weights")
        wandb.log({"loss": 1.0})
        run.log_artifact(file.name, type="model")
        run.finish()
    """,
    "mlflow": """
        import mlflow
        with mlflow.start_run() as run:
            mlflow.log_param("lr", 0.1)
            mlflow.log_metric("loss", 1.0)
            mlflow.log_artifact(__file__)
        assert mlflow.get_run(run.info.run_id).data.metrics == {"loss": 1.0}
        mlflow.set_experiment("named")
        mlflow.MlflowClient().create_registered_model("model")
    """,
    "comet_ml": """
        import comet_ml
        for make in (
            comet_ml.Experiment,
            comet_ml.start,
            lambda: comet_ml.start(experiment_key="c" * 32),
            lambda: comet_ml.ExistingExperiment(experiment_key="c" * 32),
        ):
            experiment = make()
            assert experiment.get_key()
            experiment.log_parameters({"lr": 0.1})
            experiment.log_metric("loss", 1.0)
            experiment.end()
    """,
    "neptune": """
        import neptune
        run = neptune.init_run()
        run["parameters"] = {"lr": 0.1}
        run["loss"].append(1.0)
        run["source"].upload(__file__)
        run.wait()
        run.stop()
    """,
    "neptune_scale": """
        from neptune_scale import Run
        if __name__ == "__main__":
            with Run(experiment_name="e") as run:
                run.log_configs({"lr": 0.1})
                run.log_metrics({"loss": 1.0}, step=1)
                run.wait_for_processing()
    """,
    "clearml": """
        from clearml import Task
        task = Task.init(project_name="p", task_name="t", output_uri=True)
        assert task.connect({"lr": 0.1})["lr"] == 0.1
        task.get_logger().report_scalar("loss", "train", 1.0, 1)
        task.upload_artifact("source", __file__, wait_on_upload=True)
        task.close()
    """,
    "wandb pytorch_lightning": lightning("WandbLogger(log_model=True)"),
    "mlflow pytorch_lightning": lightning("MLFlowLogger()"),
    "comet_ml pytorch_lightning": lightning("CometLogger()"),
    "wandb transformers accelerate": trainer("wandb"),
    "mlflow transformers accelerate": trainer("mlflow"),
    "comet_ml transformers accelerate": trainer("comet_ml"),
    "clearml transformers accelerate": trainer("clearml"),
}

# What the manual says is not stopped.
UNSTOPPED = {
    "wandb": "import wandb; wandb.init(mode='online')",
    "mlflow": """
        import os, mlflow
        mlflow.set_tracking_uri(os.environ["MOCK"])
        mlflow.start_run()
    """,
    "neptune": "import neptune; neptune.init_run(mode='async')",
    "huggingface_hub": "import huggingface_hub; huggingface_hub.create_repo('team/model')",
}


@pytest.mark.parametrize("packages", PROGRAMS)
def test_the_server_hears_nothing_only_with_the_settings(
    server, environment, switched_off, packages
):
    need(packages)
    finish(PROGRAMS[packages], switched_off)
    assert server.requests == []
    assert reaches(server, PROGRAMS[packages], environment)


@pytest.mark.parametrize("package", UNSTOPPED)
def test_what_no_setting_stops(server, switched_off, package):
    need(package)
    assert reaches(server, UNSTOPPED[package], switched_off)


def test_a_trial_of_a_sweep_keeps_its_parameters(server, switched_off, tmp_path):
    need("wandb")
    parameters = tmp_path / "trial.yaml"
    parameters.write_text("wandb_version: 1\nlr:\n  value: 0.5\n")
    trial = {"WANDB_SWEEP_ID": "sweep", "WANDB_SWEEP_PARAM_PATH": str(parameters)}
    finish(
        "import wandb; assert wandb.init(config={'lr': 1}).config.lr == 0.5", switched_off | trial
    )
    assert server.requests == []


def test_new_mlflow_experiments_leave_the_random_state_alone(switched_off):
    need("mlflow")
    source = """
        import random, mlflow
        mlflow.set_experiment("first")
        state = random.getstate()
        for number in range(100):
            mlflow.create_experiment(str(number))
        assert random.getstate() == state
    """
    finish(source, switched_off)


def test_a_gated_model_still_downloads(switched_off):
    need("huggingface_hub")
    source = f"""
        from huggingface_hub import hf_hub_download
        assert open(hf_hub_download("team/gated", "weights.bin"), "rb").read() == {WEIGHTS!r}
    """
    finish(source, switched_off)

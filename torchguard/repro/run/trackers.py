"""Keeps the short runs out of experiment trackers, by each project's own variables.

What a program says in its code wins over all of these. Hugging Face has no row: the one variable
that stops its uploads, HF_HUB_OFFLINE, stops downloads too and makes an upload raise.
"""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

_STORE = "<a database in the scratch folder>"


class _Switch(NamedTuple):
    project: str
    variables: Mapping[str, str | None]  # None removes the variable.
    why: str


_SWITCHES = (
    _Switch(
        "W&B",
        {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"},
        "Not 'disabled': that never creates `run.dir`, where programs save their checkpoints.",
    ),
    _Switch(
        "MLflow",
        {
            "MLFLOW_TRACKING_URI": _STORE,
            "MLFLOW_REGISTRY_URI": _STORE,
            "MLFLOW_RUN_ID": None,
            "MLFLOW_EXPERIMENT_ID": None,
            "MLFLOW_DISABLE_TELEMETRY": "true",
        },
        # Not a file: store. To number an experiment, that draws from Python's `random` about one
        # time in ten, so two runs with one seed would differ.
        "It has no off switch, so an empty store stands in for the server, without its ids.",
    ),
    _Switch(
        "Comet",
        {
            "COMET_AUTO_LOG_DISABLE": "true",
            "COMET_START_ONLINE": "false",
            "COMET_ERROR_TRACKING_ENABLE": "false",
        },
        "Experiment() heeds only the first; start() may ask the server before it makes one.",
    ),
    _Switch(
        "Neptune",
        {"NEPTUNE_MODE": "offline"},
        "The only mode without a server that both neptune and neptune-scale know.",
    ),
    _Switch(
        "ClearML",
        {"CLEARML_OFFLINE_MODE": "1", "CLEARML_LOG_MODEL": "FALSE"},
        "The second is for Hugging Face's Trainer, whose upload of a checkpoint raises offline.",
    ),
)


def without_trackers(environment: Mapping[str, str], scratch: str) -> dict[str, str]:
    """The whole environment for one run. `scratch` is an empty, absolute folder of its own."""
    store = f"sqlite:///{scratch}/mlflow.db"
    result = dict(environment)
    for switch in _SWITCHES:
        # A store on this disk is undone as any file is, and its earlier runs stay readable.
        if switch.project == "MLflow" and not _names_mlflow_server(environment):
            continue
        for name, value in switch.variables.items():
            if value is None:
                result.pop(name, None)
            else:
                result[name] = store if value == _STORE else value
    # It is W&B's server that names a run. Without it `run.name` is None, and paths are made of it.
    result["WANDB_NAME"] = environment.get("WANDB_NAME") or "torchguard-repro"
    return result


def _names_mlflow_server(environment: Mapping[str, str]) -> bool:
    uris = [environment.get(f"MLFLOW_{name}_URI", "") for name in ("TRACKING", "REGISTRY")]
    local = ("", "file", "sqlite")
    return any(urlsplit(uri).scheme not in local or uri.startswith("databricks") for uri in uris)

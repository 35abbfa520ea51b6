from types import MappingProxyType

import pytest

from torchguard.repro.run.trackers import without_trackers

SERVER = {"MLFLOW_TRACKING_URI": "http://localhost:5000"}


@pytest.mark.parametrize(
    ("name", "users", "ours"),
    [
        ("WANDB_MODE", "online", "offline"),
        ("MLFLOW_TRACKING_URI", "databricks", "sqlite:////scratch/mlflow.db"),
        ("MLFLOW_REGISTRY_URI", "databricks-uc", "sqlite:////scratch/mlflow.db"),
        ("COMET_AUTO_LOG_DISABLE", "false", "true"),
        ("COMET_START_ONLINE", "true", "false"),
        ("NEPTUNE_MODE", "sync", "offline"),
        ("CLEARML_OFFLINE_MODE", "0", "1"),
    ],
)
def test_a_tracker_is_off_whatever_the_user_has_set(name, users, ours):
    assert name.startswith("MLFLOW") or without_trackers({}, "/scratch")[name] == ours
    assert without_trackers({name: users}, "/scratch")[name] == ours


def test_a_wandb_run_has_a_name_and_the_users_comes_first():
    assert without_trackers({}, "/scratch")["WANDB_NAME"] == "torchguard-repro"
    assert without_trackers({"WANDB_NAME": "mine"}, "/scratch")["WANDB_NAME"] == "mine"


def test_ids_that_only_the_mlflow_server_knows_are_removed():
    ids = {"MLFLOW_RUN_ID": "abc", "MLFLOW_EXPERIMENT_ID": "42"}
    assert without_trackers(ids | SERVER, "/scratch").keys().isdisjoint(ids)


@pytest.mark.parametrize("store", ["", "mlruns", "file:///data/mlruns", "sqlite:///mlflow.db"])
def test_an_mlflow_store_on_this_disk_stays_in_use(store):
    given = {"MLFLOW_TRACKING_URI": store, "MLFLOW_RUN_ID": "abc"}
    assert without_trackers(given, "/scratch").items() >= given.items()


def test_the_rest_is_kept_and_the_argument_is_not_changed():
    kept = {
        "PATH": "/bin",
        "HF_TOKEN": "hf_mock",
        "WANDB_SWEEP_PARAM_PATH": "trial.yaml",
        "MLFLOW_EXPERIMENT_NAME": "named",
    }
    assert without_trackers(MappingProxyType(kept), "/scratch").items() >= kept.items()


def test_downloads_from_the_hub_are_left_alone():
    assert [name for name in without_trackers({}, "/scratch") if name.startswith("HF_")] == []


def test_two_runs_differ_only_in_where_mlflow_writes():
    first, second = without_trackers(SERVER, "/one"), without_trackers(SERVER, "/two")
    differing = {name for name, _ in first.items() ^ second.items()}
    assert differing == {"MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"}

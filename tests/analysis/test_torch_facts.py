"""The tables behind the static rules agree with the installed torch."""

import json
from pathlib import Path

import pytest

from torchguard.model.pytorch.misspellings import misspelling
from torchguard.model.rules.advice import unknown_flag


def test_the_tables_match_torch(project):
    done = project.run("python", str(Path(__file__).with_name("torch_facts.py")))
    assert done.returncode == 0, done.stderr
    mismatches = json.loads(done.stdout)
    assert mismatches and not any(mismatches.values()), mismatches


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("backends.cudnn.determinstic", "backends.cudnn.deterministic = x"),
        ("backends.cudnn.enable", "backends.cudnn.enabled = x"),
        ("backends.cudnn.Benchmark", "backends.cudnn.benchmark = x"),
        ("backends.cuda.allow_tf32", "backends.cuda.matmul.allow_tf32 = x"),
        ("backends.cuda.benchmark", "backends.cudnn.benchmark = x"),
        ("backends.cudnn_benchmark", "backends.cudnn.benchmark = x"),
        ("backends.cuda.flash_sdp", "backends.cuda.enable_flash_sdp(x)"),
        ("cuda.deterministic", "backends.cudnn.deterministic = x"),
        ("default_dtype", "set_default_dtype(x)"),
        ("manual_seed", "manual_seed(x)"),
    ],
)
def test_a_misspelling_suggests_the_line_that_was_meant(written, meant):
    path = f"torch.{written}"
    holder, _, name = path.rpartition(".")
    assert (
        unknown_flag(path, misspelling(holder, name), "x").fix == f'Did you mean "torch.{meant}"?'
    )

"""Runs a program on the real devices. Needs only torch, wrapt and pytest, and no install."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.guarded_runs import Outcome

CHECKOUT = str(Path(__file__).resolve().parents[2])

# In a process of its own, so that CUDA never starts in pytest's.
SURVEY = """
import json, torch
count = torch.cuda.device_count() if torch.cuda.is_available() and torch.version.cuda else 0
print(json.dumps([torch.cuda.get_device_capability(index)[0] for index in range(count)]))
"""
# Containers set these. The first forbids TF32 for good; the second only sets torch's first value.
OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")


@dataclass
class Machine:
    generations: list[int]
    """The major compute capability of each device."""
    convolution_backend: str = "cudnn"


@pytest.fixture(scope="session")
def machine():
    done = subprocess.run([sys.executable, "-c", SURVEY], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    generations = json.loads(done.stdout.splitlines()[-1])
    if not generations:
        pytest.skip("no CUDA device")
    return Machine(generations)


@pytest.fixture
def device_environment(machine, monkeypatch):
    for name in OVERRIDES:
        monkeypatch.delenv(name, raising=False)
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return {"PYTHONPATH": os.pathsep.join([CHECKOUT, *map(os.path.abspath, inherited)])}


@pytest.fixture
def on_device(project, device_environment):
    def run(main):
        done = project.write({"main.py": main}).run(
            sys.executable, "main.py", env=device_environment
        )
        return Outcome(project.root, done.returncode, done.stdout, done.stderr)

    return run

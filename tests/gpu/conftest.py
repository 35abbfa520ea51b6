"""Runs a program on the real devices. Needs only torch, wrapt and pytest, and no install."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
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
CUDA = """
    import torch
    DEVICE, BACKEND = "cuda", "nccl"

    def device_of_rank(rank):
        torch.cuda.set_device(rank)
        return f"cuda:{rank}"
"""


@dataclass
class Accelerator:
    """How to start a program that imports accelerator.py, which names the device."""

    python: str
    env: dict[str, str]
    patience: int = 120
    """Seconds without a step."""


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


@pytest.fixture
def accelerator(project, device_environment):
    project.write({"accelerator.py": CUDA})
    return Accelerator(sys.executable, {**device_environment, "CUBLAS_WORKSPACE_CONFIG": ":4096:8"})


@pytest.fixture
def on_accelerator(accelerator, on_device):
    return on_device


@pytest.fixture
def repro(project, accelerator):
    """In `command` and `against`, `...` stands for the program with its arguments."""

    def run(body, *arguments, command=(...,), against=()):
        def spelt(words):
            program = [accelerator.python, "main.py", *arguments]
            return [part for word in words for part in (program if word is ... else [word])]

        source = "import sys, torch\nfrom accelerator import *\n" + textwrap.dedent(body)
        options = ["--against", shlex.join(spelt(against))] if against else []
        done = project.write({"main.py": source}).run(
            *(sys.executable, "-m", "torchguard", "repro", "--steps", "3", "--format", "json"),
            *(*options, "--timeout", str(accelerator.patience), "--", *spelt(command)),
            env=accelerator.env,
        )
        assert done.returncode in (0, 1), done.stdout + done.stderr
        assert "internal error" not in done.stdout + done.stderr
        marks = (n for n, line in enumerate(source.splitlines(), 1) if line.endswith("# cause"))
        return json.loads(done.stdout) | {"marked": next(marks, None)}

    return run

"""The one command for a GPU, and the bare checkout that it starts from."""

import json
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from tools import gpu_check
from tools.gpu_check import ROOT, Part

# torch, wrapt, msgspec and pytest, with those of their dependencies that they import.
BARE = """torch torchgen functorch typing_extensions sympy mpmath networkx filelock fsspec wrapt
    msgspec pytest _pytest py pluggy iniconfig packaging pygments"""


@pytest.fixture
def bare(project):
    """Runs a Python that has nothing else, and no torchguard installed."""
    home = project.root / ".bare"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    for spec in filter(None, map(find_spec, BARE.split())):
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        for path in (source, *source.parent.glob(f"{spec.name}-*.dist-info")):
            (packages / path.name).symlink_to(path)
    env = {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "", "PATH": str(home / "bin")}
    return lambda *arguments: project.run("python", *arguments, env=env)


def test_without_a_gpu_it_says_so_and_fails(bare, project):
    done = bare("-m", "tools.gpu_check")
    assert done.returncode == 2 and "sees no NVIDIA device" in done.stdout, done.stderr
    results = json.loads((project.root / "gpu-results.json").read_text())
    assert (results["gpu_used"], results["devices"]) == (False, [])
    assert results["versions"].keys() >= {"torch", "python", "torchguard", "cuda"}


def test_a_bare_checkout_collects_the_gpu_tests_and_reports_a_run(bare, project):
    done = bare("-m", "pytest", "--collect-only", "-p", "no:cacheprovider", ROOT / "tests/gpu")
    assert done.returncode == 0, done.stdout
    project.write({"main.py": "import torch\ntorch.backends.cudnn.determinstic = True"})
    done = bare("-m", "torchguard", "run", "--", "python", "main.py")
    assert done.returncode == 1 and "1 finding" in done.stderr, done.stderr


@pytest.fixture
def check(tmp_path, monkeypatch):
    """With made-up parts, and a survey that names `devices`."""

    def run(*stages, devices=({"name": "made-up"},) * 2, rehearse=False):
        answer = json.dumps({"versions": {"torch": "2"}, "devices": devices})
        monkeypatch.setattr(gpu_check, "SURVEY", f"print('SURVEY', {answer!r})")
        monkeypatch.setattr(gpu_check, "stages", lambda gpus: stages)
        status = gpu_check.check(tmp_path / "results.json", rehearse=rehearse, patience=1)
        return status, json.loads((tmp_path / "results.json").read_text())

    return run


FINE = (60, [Part("fine", ("-c", "pass"))])


def test_only_a_gpu_can_pass(check):
    status, results = check(FINE)
    assert (status, results["verdict"], results["gpu_used"]) == (0, "passed on made-up", True)
    status, results = check(FINE, devices=[{"name": "made-up"}])
    assert status == 0 and "two ranks were not tried" in results["verdict"]
    status, results = check(FINE, devices=(), rehearse=True)
    assert (status, results["gpu_used"], len(results["parts"])) == (2, False, 2)
    assert results["verdict"].startswith("no GPU")


def test_each_way_of_not_passing_is_written_down_and_the_rest_go_on(check, project, monkeypatch):
    monkeypatch.setattr(gpu_check, "GRACE_SECONDS", 0.2)
    project.write({"test_a.py": "import pytest\ndef test_a(): pytest.skip('old')\ndef test_b(): 1"})
    parts = [
        Part("skipped tests", ("-m", "pytest", str(project.root))),
        Part("failed", ("-c", "1 / 0"), is_benchmark=True),
        Part("passed", ("-c", "raise SystemExit(1)"), is_benchmark=True),
    ]
    hanging = Part("timed out", ("-c", "import time; time.sleep(600)"))
    status, results = check((0.1, [hanging]), (60, parts))
    found = {part["name"]: part for part in results["parts"][1:]}
    assert status == 1 and results["verdict"].startswith("not passed")
    assert [part["outcome"] for part in found.values()] == list(found) and len(found) == 4
    assert found["skipped tests"]["tests"] == {"test_a": "skipped: old", "test_b": "passed"}
    assert found["failed"]["output"][-1].startswith("ZeroDivisionError")


def test_the_limits_come_to_less_than_ten_minutes_and_cover_every_gpu_test():
    stages = gpu_check.stages(2)
    limits = [gpu_check.SURVEY_SECONDS, *(limit for limit, _ in stages)]
    assert sum(limits) + len(limits) * 2 * gpu_check.GRACE_SECONDS < 600
    names = {ROOT / part.name for _, parts in stages for part in parts}
    assert names > set((ROOT / "tests/gpu").rglob("test_*.py"))
    with_one = {ROOT / part.name for _, parts in gpu_check.stages(1) for part in parts}
    assert names - with_one == {ROOT / "tests/gpu/test_ranks.py"}

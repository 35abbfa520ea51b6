"""`repro` always ends, and says why if it had to give up."""

import subprocess
import sys
import venv

import pytest

from tests.support.comparisons import repro, snapshot

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def project(comparing):
    return comparing


@pytest.mark.parametrize(
    ("script", "timeout", "words"),
    [
        ("sleep 600", 1, "no Python with torchguard had started"),
        ("python -c 'import time; time.sleep(600)'", 2, "no module had been called"),
        ("python -c 'import stand_in as s; s.train([1]); s.time.sleep(600)'", 2, "--steps 1"),
    ],
)
def test_a_command_without_steps_is_stopped(project, script, timeout, words):
    result = repro(project, "--timeout", str(timeout), script=f"echo >> runs; {script}")
    assert f"run A was stopped after {timeout} s without a step" in result["reason"]
    assert words in result["reason"] + result["advice"] and "--timeout" in result["advice"]
    assert (project.root / "runs").read_text() == "\n"


def test_slow_steps_are_no_timeout(project):
    project.write({"main.py": "import stand_in as s; s.train(after=lambda: s.time.sleep(0.5))"})
    assert repro(project, "--timeout", "2", "--steps", "6")["verdict"] == "same"


def test_a_second_run_that_hangs_is_not_same(project):
    project.write({"main.py": "import stand_in; stand_in.train([1])"})
    result = repro(project, "--timeout", "2", "--against", "sh -c 'python main.py; sleep 600'")
    assert "run B was stopped" in result["reason"]


def test_short_programs_without_end_are_stopped(project):
    main = """
        import os, stand_in
        while True:
            if not os.fork():
                stand_in.train([1])
                os._exit(0)
            os.wait()
    """
    result = repro(project.write({"main.py": main}), "--timeout", "1", "--steps", "2")
    assert "was stopped" in result["reason"]


@pytest.mark.usefixtures("preloaded")
def test_steps_that_gradscaler_skips_are_named(project):
    main = """
        import torch
        net = torch.nn.Linear(2, 1)
        optimizer, scaler = torch.optim.SGD(net.parameters()), torch.amp.GradScaler("cpu")
        for _ in range(40):
            scaler.scale(net(torch.ones(2)).sum() * float("nan")).backward()
            scaler.step(optimizer), scaler.update()
    """
    result = repro(project.write({"main.py": main}))
    assert "no optimizer stepped after 32 or more backward passes" in result["reason"]
    assert "GradScaler" in result["advice"]


@pytest.mark.usefixtures("preloaded")
def test_calls_are_compared_if_the_optimizer_is_never_used(project):
    main = """
        import random, torch
        torch.manual_seed(0)
        optimizer = torch.optim.SGD((net := torch.nn.Linear(2, 1)).parameters())
        for number in range(30):
            noise = random.Random().random() if number == 4 else 0.0
            net(torch.full([2], noise))
    """
    first = repro(project.write({"main.py": main}))["first_difference"]
    assert (first["step"], first["unit"], first["line"]) == (5, "call", 5)


def test_a_python_without_torchguard_is_entered(project, tmp_path_factory):
    venv.create(other := tmp_path_factory.mktemp("other"))
    main = """
        import importlib.util, stand_in, sys
        assert "torchguard.guard.boot" in sys.modules and importlib.util.find_spec("wrapt")
        assert not importlib.util.find_spec("pytest")
        stand_in.train()
    """
    result = repro(project.write({"main.py": main}), script=f"{other}/bin/python main.py")
    assert result["verdict"] == "same", result


DAEMON = """
import json, subprocess, sys
for _ in range(2):
    request = json.load(open("requests"))
    ranks = [subprocess.Popen(request["command"], env=request["env"] | {"R": r}) for r in "01"]
    print([rank.wait() for rank in ranks], flush=True)
"""
SRUN = """
    import json, os, sys, time
    with open("requests", "w") as pipe:
        json.dump({"command": sys.argv[1:], "env": dict(os.environ)}, pipe)
    time.sleep(600)
"""


@pytest.fixture
def daemon(project):
    """Starts ranks that are no descendants of the command, as Slurm's daemon does for `srun`."""
    project.write({"srun.py": SRUN}).run("mkfifo", "requests")
    command = [sys.executable, "-c", DAEMON]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


def test_ranks_that_a_daemon_starts_are_awaited_ended_and_undone(project, daemon):
    main = """
        import os, stand_in, time
        rank = int(os.environ["R"])
        open("best.pt", "w"), open(f"rank{rank}.log", "w")
        stand_in.train(rank=rank, world=2, after=lambda: time.sleep(0.1 * rank))
    """
    before = snapshot(project.write({"main.py": main, "best.pt": "real"}).root)
    result = repro(project, "--steps", "5", script="python srun.py python main.py")
    assert (result["verdict"], result["steps"], result["ranks"]) == ("same", 5, 2)
    assert daemon.stdout.read() == "[-9, -9]\n" * 2
    assert snapshot(project.root).keys() == before.keys()
    assert snapshot(project.root)["best.pt"] == before["best.pt"]


def test_a_rank_on_another_machine_may_not_change_an_older_file(project, daemon):
    elsewhere = """sed -E 's/^\\["[^"]*"/["elsewhere"/'"""
    script = f"""
        TORCHGUARD_FILES=$(echo "$TORCHGUARD_FILES" | {elsewhere}) python srun.py python main.py
    """
    project.write({"main.py": "open('new', 'w'); open('best.pt', 'w')", "best.pt": "real"})
    project.run("touch", "-d", "yesterday", "best.pt")
    assert (
        "best.pt cannot be protected: it is changed on" in repro(project, script=script)["reason"]
    )
    assert (project.root / "best.pt").read_text() == "real" and (project.root / "new").exists()

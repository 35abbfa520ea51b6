"""`torchguard doctor`, on a sound installation and on broken ones."""

import os
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from torchguard.cli.doctor import present
from torchguard.doctor.results import ProbeStatus
from torchguard.doctor.runner import run_probes
from torchguard.model.pytorch.catalogue import SWITCHES

CHECKOUT = Path(__file__).resolve().parents[2]


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.fixture
def tampering(project, monkeypatch):
    """Run code in the doctor's child, between the guard's start and the probes of switches."""

    def tamper(code):
        hook = f"lambda module: exec({textwrap.dedent(code)!r}, {{}})"
        startup = f"import wrapt\nwrapt.register_post_import_hook({hook}, 'probes.switches')"
        project.write({"sitecustomize.py": startup})
        monkeypatch.setenv("PYTHONPATH", str(project.root), prepend=os.pathsep)

    return tamper


def test_all_works_whatever_the_user_has_set_and_nothing_is_left_behind(project):
    project.write({"pyproject.toml": '[tool.torchguard]\nmode = "off"\nmisspelt = 1'})
    too_long_for_a_socket = "t" * 100
    (project.root / too_long_for_a_socket).mkdir()
    env = {
        "TORCHGUARD_MODE": "off",
        "TORCHGUARD_DIR": str(project.root / "records"),
        "TMPDIR": str(project.root / too_long_for_a_socket),
        "PYTHONWARNINGS": "error",
    }
    done = project.run("torchguard", "doctor", env=env)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    lines = lines_of(done.stdout)
    assert "works `torchguard run` guards an unmodified program" in lines
    assert " 0 failing" in lines[-1]
    assert torch.cuda.device_count() or "so nothing was tried on" in done.stdout
    left = sorted(path.name for path in project.root.rglob("*"))
    assert left == ["pyproject.toml", too_long_for_a_socket]


def test_a_broken_hook_a_crash_and_a_hang_each_fail_one_probe(tampering, capsys):
    tampering("""
        import os, signal, time, torch
        native = torch._C
        native._set_sdp_use_flash = native._set_sdp_use_flash.__wrapped__
        native._set_sdp_use_math = lambda value: os.kill(os.getpid(), signal.SIGKILL)
        native._set_sdp_use_cudnn = lambda value: time.sleep(600)
    """)
    results = list(run_probes(["switches"], patience=4))
    spellings = [n for s in SWITCHES.values() for n in (s.attribute, *s.setters) if n]
    assert [result.name for result in results] == spellings
    assert present(results) == 1
    prefix = "FAILS torch.backends.cuda.enable_"
    assert [line for line in lines_of(capsys.readouterr().out) if "FAILS" in line] == [
        f"{prefix}flash_sdp (it was not blocked)",
        f"{prefix}math_sdp (the process was killed by signal 9 (Killed))",
        f"{prefix}cudnn_sdp (no answer in 4 s)",
    ]


def test_without_the_guard_no_probe_of_a_hook_passes(project, monkeypatch):
    project.write({"sitecustomize.py": "import os\nos.environ['TORCHGUARD_MODE'] = 'off'"})
    monkeypatch.setenv("PYTHONPATH", str(project.root), prepend=os.pathsep)
    results = run_probes(["seeds", "switches", "flags", "loaders", "freezes", "record"])
    assert [result.name for result in results if result.status is ProbeStatus.WORKS] == [
        "a write that `finally` undoes passes",
        "torchguard.flags() changes and restores",
    ]


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs a CPU build")
def test_each_gpu_is_tried(tampering):
    stand_in = CHECKOUT / "tests" / "support" / "stand_in_cuda.py"
    tampering(f"""
        import torch
        exec(open({str(stand_in)!r}).read())
        torch.backends.cuda.is_built = lambda: True
    """)
    results = [result for result in run_probes(["switches", "gpus"]) if result.group == "gpus"]
    assert {result.status for result in results} == {ProbeStatus.WORKS}, results
    assert [result.name[:6] for result in results[1:]] == ["cuda:0"] * 2 + ["cuda:1"] * 2


def test_a_missing_torch_is_one_line(project):
    # -S leaves site-packages out, so this also shows that the command itself needs no package.
    command = (sys.executable, "-S", "-m", "torchguard", "doctor")
    done = project.run(*command, env={"PYTHONPATH": str(CHECKOUT)})
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"torchguard: error: PyTorch is not installed for {sys.executable}\n"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            "raise OSError('libcudnn.so.9 is missing')",
            "status 1: OSError: libcudnn.so.9 is missing",
        ),
        ("raise SystemExit", "status 0"),
    ],
)
def test_a_torch_that_cannot_be_imported_is_one_line(project, source, words):
    project.write({"broken/torch.py": source})
    done = project.run("torchguard", "doctor", env={"PYTHONPATH": "broken"})
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert line.endswith(words)

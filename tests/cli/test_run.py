"""`torchguard run`."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import termios
import venv
from pathlib import Path

import pytest
import wrapt

import torchguard
from tests.support.programs import library, settings

RUN = ("torchguard", "run", "--")
MEDDLER = library("def go():\n    cudnn.benchmark = True  # warned: unscoped-flag\n")


def test_an_unmodified_program_keeps_its_rights_and_its_output(fresh):
    main = library("""
        import lib
        cudnn.allow_tf32 = False
        lib.go()
        print(input(), cudnn.benchmark, type(torch.__spec__.loader).__name__)
    """)
    command = (*RUN, "sh", "-c", "cd sub && python ../main.py")
    outcome = fresh(main, {"lib.py": MEDDLER, "sub/x": ""}, command=command, input="hello\n")
    assert outcome.check(status=1).stdout == "hello True SourceFileLoader\n"
    assert "1 finding" in outcome.stderr


@pytest.mark.usefixtures("preloaded")
def test_block_mode_and_a_failing_commands_status(fresh):
    main = "import lib\ntry:\n    lib.go()\nexcept RuntimeError:\n    raise SystemExit(7)"
    command = ("torchguard", "run", "--mode", "block", "--", "python", "main.py")
    fresh(main, {"lib.py": MEDDLER.replace("warned", "blocked")}, command=command).check(status=7)


def test_a_python_without_torch_loads_little_and_leaves_nothing(project):
    code = """if True:
        import importlib.util, sys
        assert importlib.util.find_spec("torch").origin
        print(*sorted(m for m in sys.modules if m.startswith(("torch", "wrapt"))))
    """
    done = project.run(*RUN, "python", "-c", code)
    loaded = ["", ".guard", ".guard.boot", ".process", ".process.torch_import"]
    assert done.stdout.split() == [f"torchguard{name}" for name in loaded]
    assert done.returncode == 0 and "nothing was guarded" in done.stderr
    assert not list(project.root.iterdir())


def test_outside_a_run_nothing_is_imported(project):
    assert (
        project.run("python", "-c", "import sys; exit('torchguard' in sys.modules)").returncode == 0
    )


@pytest.mark.parametrize(
    ("command", "files", "cause"),
    [
        ((), {}, "name a command"),
        (("no-such-program",), {}, "cannot run no-such-program: no such command"),
        (("main.py",), {"main.py": ""}, "write: python main.py"),
        (("touch", "started"), settings('mode = "blok"'), 'did you mean "block"'),
        (("python", "-S", "-c", "pass"), {}, "no Python that has torchguard"),
    ],
)
def test_what_cannot_be_guarded_is_an_error(project, command, files, cause):
    done = project.write(files).run(*RUN, *command)
    assert done.returncode == 2 and cause in done.stderr
    assert not (project.root / "started").exists()


def test_a_guard_that_cannot_start_fails_the_run_and_not_the_program(project):
    project.write({"sub/pyproject.toml": "[tool.torchguard]\nmood = 1", "sub/torch.py": ""})
    done = project.run(*RUN, "sh", "-c", "cd sub && python -c 'import torch; print(1)'")
    assert (done.returncode, done.stdout) == (2, "1\n")
    assert 'unknown key "mood"' in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_command(project, number):
    code = f"import signal, time; signal.signal({number:d}, lambda *_: exit(9))"
    code += "; print(); time.sleep(60)"
    command = [sys.executable, "-m", *RUN, sys.executable, "-uc", code]
    options = {"cwd": project.root, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(
        command, **options, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == 9


def test_death_by_a_signal_is_passed_on(project):
    assert project.run(*RUN, "sh", "-c", "kill $$").returncode == -signal.SIGTERM


def test_a_bare_checkout_works_and_the_users_sitecustomize_still_runs(fresh, tmp_path_factory):
    bare = tmp_path_factory.mktemp("bare")
    venv.create(bare, symlinks=True)
    # On PYTHONPATH, a folder's .pth files are not read.
    folders = (*(Path(package.__file__).parents[1] for package in (torchguard, wrapt)), "custom")
    python = str(bare / "bin/python")
    outcome = fresh(
        "import sys, lib; lib.go(); print(sys.customized)",
        {"lib.py": MEDDLER, "custom/sitecustomize.py": "import sys; sys.customized = 1"},
        {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        (python, "-m", *RUN, python, "main.py"),
    )
    assert outcome.check(status=1).stdout == "1\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a signal's sender")
def test_on_a_terminal_each_interrupt_arrives_once(project):
    code = """if True:
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        for _ in range(2):
            print(flush=True)
            assert signal.sigtimedwait([signal.SIGINT], 60)
        sys.exit(bool(signal.sigtimedwait([signal.SIGINT], 0.5)))
    """
    keyboard, terminal = os.openpty()

    def take_terminal():
        os.setsid()
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-m", *RUN, sys.executable, "-c", code]
    options = {"cwd": project.root, "stdout": subprocess.PIPE, "preexec_fn": take_terminal}
    with subprocess.Popen(command, **options) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.wait() == 0
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.usefixtures("preloaded")
def test_a_baseline_hides_what_it_lists_while_the_job_runs_too(fresh, project):
    entry = {"path": "lib.py", "rule": "unscoped-flag", "source": "cudnn.benchmark = True"}
    known = json.dumps({"version": 1, "findings": [entry | {"count": 1}]})
    files = {"lib.py": MEDDLER, "known.json": known}
    command = ("torchguard", "run", "--baseline", "known.json", "--", "python", "main.py")
    outcome = fresh("import lib\nlib.go()", files, command=command).check()
    assert "0 new, 1 known" in outcome.stderr and "[unscoped-flag]" not in outcome.stderr
    files["known.json"] = known.replace("True", "False")
    outcome = fresh("import lib\nlib.go()", files, command=command).check(status=1)
    assert outcome.stderr.count("[unscoped-flag]") == 2
    done = project.run("torchguard", "run", "--baseline", "missing.json", "--", "touch", "started")
    assert done.returncode == 2 and not (project.root / "started").exists()

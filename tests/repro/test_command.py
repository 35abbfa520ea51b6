"""`torchguard repro` and `run --trace`: stopping, varying, and doing no damage."""

import json
import os
import pty
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.comparisons import COUNTING, KEEP, repro, start, survivors
from torchguard.cli import main
from torchguard.repro.run import progress as following

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def project(comparing):
    return comparing


def runs(project):
    return (project.root / "runs").read_text().count("\n")


def test_a_stopped_command_gets_to_do_nothing_more(project):
    main = """
        import atexit, os, signal, stand_in, subprocess, time
        from multiprocessing.shared_memory import SharedMemory

        def save(*_):
            open("saved", "w").close()

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCONT):
            signal.signal(number, save)
        atexit.register(save)
        print("noise", flush=True)
        print(SharedMemory(create=True, size=8).name, file=open("memory", "a"), flush=True)
        subprocess.run("env -i setsid sleep 600 &", shell=True)
        try:
            if os.fork():
                os.wait()
            else:
                os.setpgid(0, 0)
                stand_in.train()
        finally:
            save()
    """
    project.write({"main.py": main})
    result = repro(project, "--steps", "3", script=f"{COUNTING}; touch saved")
    assert (result["verdict"], result["steps"], runs(project)) == ("same", 3, 2)
    assert not (project.root / "saved").exists()
    names = (project.root / "memory").read_text().split()
    assert len(names) == 2 and not any(Path("/dev/shm", name).exists() for name in names)


def test_what_outlives_the_command_is_ended_and_a_stranger_is_not(project):
    project.write({"main.py": "import stand_in; stand_in.train(range(2))"})
    script = """
        sleep 600 >&- 2>&- & echo $! > stranger
        exec torchguard repro -- sh -c 'setsid sleep 600 & python main.py'
    """
    done = project.run("sh", "-c", script)
    stranger = int((project.root / "stranger").read_text())
    left = survivors(project)
    os.kill(stranger, signal.SIGKILL)
    while stranger in survivors(project):  # A busy machine takes a moment.
        time.sleep(0.01)
    assert (done.returncode, left) == (0, [stranger])
    assert "will run twice" in done.stderr and "\x1b" not in done.stderr
    assert done.stderr.endswith("torchguard: starting run 1\ntorchguard: starting run 2\n")


@pytest.mark.parametrize(
    ("arguments", "number"),
    [(["repro", *KEEP], signal.SIGINT), (["run", "--trace", "--steps", "5"], signal.SIGTERM)],
)
def test_a_signal_ends_the_command_without_reaching_it(project, arguments, number):
    main = """
        import signal, time
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: open("saved", "w"))
        open("ready", "w")
        time.sleep(600)
    """
    ours = start(project.write({"main.py": main}), *arguments, start_new_session=True)
    while not (project.root / "ready").exists() and ours.poll() is None:
        time.sleep(0.02)
    os.killpg(ours.pid, number)
    assert ours.wait() == -number
    assert not (project.root / "saved").exists()


def test_a_late_rank_is_awaited_and_one_that_never_steps_is_given_up(project, monkeypatch, capsys):
    main = """
        import os, stand_in, sys, time
        rank = 0 if os.fork() else 1
        time.sleep(rank * float(sys.argv[1]))
        stand_in.train(rank=rank, world=2)
    """
    monkeypatch.chdir(project.write({"main.py": main}).root)
    for delay, grace, ranks in (("0.6", 60, 2), ("600", 0.3, 1)):
        monkeypatch.setattr(following, "LEAST_GRACE", grace)
        command = ("run", "--trace", "--steps", "20", "--", sys.executable, "main.py", delay)
        torchguard(*command)
        folder = capsys.readouterr().err.rpartition("the trace is in ")[2].strip()
        assert len(list(Path(folder).glob("*.trace"))) == ranks


def test_a_difference_is_run_again_with_a_watch_on_its_step(project):
    main = """
        import os, stand_in
        print(stand_in.plan["steps"], stand_in.plan["detail"], os.environ["PYTHONHASHSEED"],
              os.environ["TORCHGUARD_MODE"], file=open("plans", "a"), flush=True)
        stand_in.train([1, 2, hash("text"), 4])
    """
    fixed = {"PYTHONHASHSEED": "0", "TORCHGUARD_MODE": "off", "TORCHGUARD_RUN": "mine"}
    result = repro(project.write({"main.py": main}), "--vary", "hash-seed", env=fixed)
    assert (result["verdict"], result["first_difference"]["step"]) == ("different", 3)
    assert "hash-seed" in json.dumps(result)
    plans = (project.root / "plans").read_text().splitlines()
    other = plans[1].split()[2]
    assert other != "0"
    assert plans == ["20 None 0 warn", f"20 None {other} warn", "12 3 0 warn", f"12 3 {other} warn"]


def test_a_crash_under_the_close_watch_leaves_the_verdict(project):
    main = """
        import os, stand_in
        assert not stand_in.plan["detail"]
        stand_in.train([1, os.getpid()])
    """
    result = repro(project.write({"main.py": main}))
    assert (result["verdict"], result["first_difference"]["step"]) == ("different", 2)
    assert runs(project) == 3 and "run 3 ended with status 1" in json.dumps(result)


@pytest.mark.parametrize(
    ("main", "words"),
    [
        ("import stand_in; stand_in.train(after=lambda: 1 / 0)", "ZeroDivisionError"),
        ("input()", "EOFError"),
        ("print('nothing to do')", "nothing to do"),
    ],
)
def test_a_first_run_that_fails_is_the_last(project, main, words):
    result = repro(project.write({"main.py": main}), input="for nobody\n")
    assert (result["verdict"], runs(project)) == ("unknown", 1)
    assert words in json.dumps(result)


def test_what_cannot_start_is_still_json(project):
    project.write({"main.py": "import stand_in; stand_in.train()"})
    result = repro(project, "--against", "no-such-program")
    assert result["verdict"] == "unknown" and "cannot run no-such-program" in json.dumps(result)
    assert not (project.root / "runs").exists()


RESUMING = """
    import os, stand_in
    done = int(open("last.pt").read()) if os.path.exists("last.pt") else 0
    if done < {total}:
        stand_in.train(range(done + 1, {total}), initial=str(done),
                       after=lambda: print(done + {saved}, file=open("last.pt", "w"), flush=True))
"""


@pytest.mark.parametrize(("total", "saved"), [(100, 2), (3, 3)])
def test_a_program_that_resumes_by_itself_starts_from_the_same_files(project, total, saved):
    project.write({"main.py": RESUMING.format(total=total, saved=saved), "last.pt": "1"})
    result = repro(project)
    assert (result["verdict"], result["notes"], runs(project)) == ("same", [], 2)
    assert (project.root / "last.pt").read_text() == "1"


@pytest.mark.usefixtures("preloaded")
def test_a_resume_in_against_reads_what_the_first_command_saved(project):
    main = """
        import sys, torch
        weight = torch.load("last.pt") if "resume" in sys.argv else torch.ones(1).requires_grad_()
        optimizer = torch.optim.SGD([weight])
        for step in range(4 if "resume" in sys.argv else 0, 100):
            optimizer.param_groups[0]["lr"] = step / 10  # the first step changes nothing
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()
            if step % 4 == 3:
                torch.save(weight, "last.pt")
    """
    project.write({"main.py": main})
    result = repro(project, "--steps", "6", "--against", "python main.py resume")
    assert (result["verdict"], result["steps"]) == ("same", 2)
    assert not (project.root / "last.pt").exists()


def test_each_run_fills_the_cache_for_itself(project):
    main = """
        import os, stand_in
        from pathlib import Path
        if not Path("cache").exists():
            Path("cache").write_text(str(os.getpid()))
        stand_in.train([Path("cache").read_text()])
    """
    assert repro(project.write({"main.py": main}))["verdict"] == "different"
    assert repro(project, "--keep", "cache")["verdict"] == "same"


def test_listings_are_varied_and_still_work(project):
    main = """
        from os import listdir
        import glob, json, os, pathlib, pickle, shutil, stand_in
        with os.scandir("data") as entries:
            scanned = [entry.name for entry in entries]
        lists = [listdir("data"), scanned, glob.glob("data/*"), next(os.walk("data"))[2],
                 [path.name for path in pathlib.Path("data").iterdir()]]
        print(json.dumps(lists), file=open("lists", "a"), flush=True)
        assert shutil.rmtree.avoids_symlink_attacks and pickle.loads(pickle.dumps(listdir))
        shutil.rmtree(shutil.copytree("data", "copy"))
        stand_in.train()
    """
    project.write({"main.py": main, "data/a": "", "data/b": "", "data/c": ""})
    assert repro(project, "--vary", "listing")["verdict"] == "same"
    first, second = map(json.loads, (project.root / "lists").read_text().splitlines())
    assert second == [names[::-1] for names in first]


def test_progress_shows_on_a_terminal_and_only_the_latest_traces_are_kept(project):
    main = "import stand_in, time; stand_in.train(after=lambda: time.sleep(0.4))"
    project.write({f".torchguard/repro/2020010{n}-000000-99999999/1.log": "" for n in range(8)})
    project.write({"main.py": main, ".torchguard/repro/mine/notes": ""})
    screen, terminal = pty.openpty()
    ours = start(project, "repro", "--steps", "4", stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while data := os.read(screen, 4096):
            shown += data
    os.close(screen)
    assert ours.wait() == 0
    assert b"Run 2" in shown and b" of 4" in shown and b"starting" not in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")
    kept = set(os.listdir(project.root / ".torchguard/repro"))
    assert len(kept - {"lock"}) == 6 and "mine" in kept


def torchguard(*arguments):
    try:
        return main(arguments)
    except SystemExit as stop:
        return stop.code


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("repro --vary listing,thread", 'did you mean "threads"'),
        ("repro --steps 0", "from 1 up"),
        ("repro --against 'python", "No closing quotation"),
        ("repro --keep=", "name a file"),
        ("repro --timeout soon", "from 1 up"),
        ("repro --against=", "name a command"),
        ("run --steps 3", "--steps needs --trace"),
        ("run --detail 3", "--detail needs --trace"),
        ("run --trace --steps 2 --detail 3", "beyond --steps 2"),
    ],
)
def test_bad_flags(capsys, arguments, words):
    assert torchguard(*arguments.split(), "--", "true") == 2
    assert words in capsys.readouterr().err


def test_a_real_loop_with_workers_is_stopped_and_its_threads_are_varied(project):
    main = """
        import torchguard.enforce, torch, training
        torch.backends.cudnn.benchmark = True
        if __name__ == "__main__":
            print(torch.get_num_threads(), file=open("threads", "a"), flush=True)
            try:
                training.train(batches=torch.utils.data.DataLoader(torch.ones(8, 2), num_workers=2))
            finally:
                open("saved", "w")
    """
    project.write({"main.py": main, "pyproject.toml": '[tool.torchguard]\nmode = "off"'})
    result = repro(project, "--vary", "threads", "--steps", "3", env={"OMP_NUM_THREADS": "1"})
    assert (result["verdict"], result["steps"]) == ("same", 3)
    assert (project.root / "threads").read_text().split() == ["1", "2"]
    assert not (project.root / "saved").exists()
    assert "no run is recorded" in project.run("torchguard", "report").stderr


def test_run_stops_the_ranks_of_torchrun_and_calls_it_no_crash(project):
    main = """
        import torch, training
        torch.distributed.init_process_group("gloo")
        print("begun")
        training.train(wrap=torch.nn.parallel.DistributedDataParallel)
    """
    launch = "torchrun --nproc-per-node 2 --standalone --local-addr 127.0.0.1 main.py; touch saved"
    project.write({"main.py": main})
    done = project.run("torchguard", "run", "--trace", "--steps", "2", "--", "sh", "-c", launch)
    assert (done.returncode, done.stdout.count("begun")) == (0, 2), done.stderr
    assert "killed" not in done.stderr and not (project.root / "saved").exists()
    folder = project.root / done.stderr.rpartition("the trace is in ")[2].strip()
    assert [path.read_text().count('"limit"') for path in folder.glob("*.trace")] == [1, 1]


def test_json_needs_no_library_for_reports(project):
    code = """if True:
        import sys
        sys.modules.update(rich=None, jinja2=None, mypy=None)
        from torchguard.cli import main
        exit(main(["repro", "--format", "json", "--", sys.executable, "main.py"]))
    """
    project.write({"main.py": "import os, stand_in; stand_in.train([os.getpid()])"})
    done = project.run("python", "-c", code)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (1, "different")

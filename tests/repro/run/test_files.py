"""`repro` leaves the disk as it found it."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.support.comparisons import (
    KEEP,
    WITHOUT_SECCOMP,
    repro,
    snapshot,
    start,
    survivors,
    wait_until,
)
from torchguard.repro.run.files import caches, seccomp

pytestmark = pytest.mark.skipif(bool(seccomp.why_unavailable()), reason="needs seccomp")
BOTH = pytest.mark.parametrize("through", [(), WITHOUT_SECCOMP], ids=["seccomp", "hooks"])
EARLIER = {"out/best.pt": "the real one", "out/log": "epoch 1\n", "out/old/1.pt": "older"}
WRECKING = """
    import os, shutil, stand_in, time
    shutil.rmtree("out/old")
    os.mkdir("out/new")
    for path, mode in ("out/best.pt", "w"), ("out/log", "a"), ("out/new/2.pt", "w"):
        print("junk", file=open(path, mode), flush=True)
"""
WAITING = f"{WRECKING}    open('ready', 'w'); time.sleep(600)"


@pytest.fixture
def project(comparing):
    return comparing.write(EARLIER)


def taken_away(project):
    return {p.read_text() for p in project.root.glob(".torchguard/repro/*/undone/*-*")}


def until_ready(project, **options):
    tool = start(project, "repro", *KEEP, stderr=subprocess.PIPE, text=True, **options)
    wait_until(lambda: (project.root / "ready").exists() or tool.poll() is not None)
    return tool


def kill_outright(tool):
    """The tool and its keeper, as `pkill -9 -f torchguard` would."""
    (keeper,) = psutil.Process(tool.pid).children()
    keeper.suspend()
    tool.kill()
    keeper.kill()
    tool.communicate()


@BOTH
def test_what_torch_sqlite_workers_and_threads_write(project, through):
    main = """
        import safetensors, sqlite3, tempfile, threading, torch, training
        class Caching(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, index):
                torch.save(index, f"out/item{index}.pt")
                return torch.ones(2)
        def save_for_ever():
            while True: torch.save(torch.ones(1000), "out/best.pt")
        if __name__ == "__main__":
            (database := sqlite3.connect("out/runs.db")).execute("insert into runs values (2)")
            database.commit()
            safetensors.serialize_file({}, "out/old/1.pt")
            torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save("out/log")
            tempfile.mkstemp(dir=tempfile.mkdtemp(dir="out"))
            threading.Thread(target=save_for_ever).start()
            training.train(batches=torch.utils.data.DataLoader(Caching(), num_workers=1))
    """
    native = "import ctypes\ndef serialize_file(data, name): ctypes.CDLL(None).creat(name.encode())"
    project.write({"main.py": main, "safetensors.py": native})
    with sqlite3.connect(project.root / "out/runs.db") as database:
        database.execute("create table runs (id)")
    database.close()
    before = snapshot(project.root)
    result = repro(project, "--steps", "2", through=through)
    assert (result["verdict"], result["notes"]) == ("same", [])
    assert snapshot(project.root) == before
    warning = result["stderr"].find("Shell commands and other native code")
    assert 0 <= warning < result["stderr"].index("starting run 1") if through else warning < 0


@pytest.mark.parametrize("ending", ["stand_in.train()", "stand_in.train(range(2))", "1 / 0"])
def test_at_the_limit_at_the_end_and_after_a_crash(project, ending):
    before = snapshot(project.write({"main.py": f"{WRECKING}    {ending}"}).root)
    script = "python main.py > /dev/stdout; rm -rf out; mkdir out; echo shell > out/best.pt"
    assert repro(project, script=script)["verdict"] == ("unknown" if "/" in ending else "same")
    assert snapshot(project.root) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_when_the_tool_is_ended(project, number):
    before = snapshot(project.write({"main.py": WAITING}).root)
    script = f"env -i setsid sleep 600 & {sys.executable} main.py; touch after"
    tool = until_ready(project, command=("sh", "-c", script), start_new_session=True)
    assert snapshot(project.root) != before
    os.killpg(tool.pid, number)
    tool.communicate()
    wait_until(lambda: not survivors(project))
    assert (tool.returncode, snapshot(project.root)) == (-number, before)
    assert taken_away(project) == {"junk\n"}


def test_the_next_command_finishes_what_a_killed_keeper_left(project):
    before = snapshot(project.write({"main.py": WAITING}).root)
    kill_outright(until_ready(project, command=("sh", "-c", f"{sys.executable} main.py; touch x")))
    assert snapshot(project.root) != before
    assert "finished undoing" in project.run("torchguard", "explain").stderr
    assert (snapshot(project.root), survivors(project)) == (before, [])
    assert project.run("torchguard", "explain").stderr == ""


def test_what_a_later_job_wrote_survives_a_late_recovery(project):
    kill_outright(until_ready(project.write({"main.py": WAITING})))
    wait_until(lambda: not survivors(project))
    for path in (".torchguard/repro/journal", "out/log"):
        os.utime(project.root / path, (time.time() - 3600,) * 2)
    project.write({"out/best.pt": "a week of training", "out/new/2.pt": "and more"})
    told = project.run("torchguard", "explain").stderr
    now = {name: (project.root / name).read_text() for name in (*EARLIER, "out/new/2.pt")}
    assert now == EARLIER | {"out/best.pt": "a week of training", "out/new/2.pt": "and more"}
    earlier = project.root / told.partition("held before is in ")[2].splitlines()[0][:-1]
    for _ in range(6):
        repro(project, script="true")
    assert earlier.read_text() == "the real one"


def test_a_journal_from_elsewhere_is_never_replayed(project, tmp_path_factory):
    kill_outright(until_ready(project.write({"main.py": WAITING})))
    copy = type(project)(shutil.copytree(project.root, tmp_path_factory.mktemp("x") / "copy"))
    wrecked = snapshot(project.root)
    assert "written in another place" in copy.run("torchguard", "explain").stderr
    assert "written in another place" in repro(copy)["reason"]
    assert snapshot(project.root) == wrecked


def test_a_job_that_writes_meanwhile_loses_nothing(project):
    project.write({"main.py": WAITING})
    with (
        open(project.root / "out/best.pt", "a") as best,
        open(project.root / "out/log", "a") as log,
    ):
        tool = until_ready(project)
        project.write({"out/new/theirs.pt": "theirs", "out/theirs.pt": "theirs"})
        for file in (best, log):
            print("!", file=file, flush=True)
        tool.terminate()
        told = tool.communicate()[1]
    files = [path for path in (project.root / "out").rglob("*") if path.is_file()]
    assert {str(path.relative_to(project.root)): path.read_text() for path in files} == EARLIER | {
        "out/best.pt": "the real one!\n",
        "out/log": "epoch 1\njunk\n!\n",
        "out/new/theirs.pt": "theirs",
        "out/theirs.pt": "theirs",
    }
    assert "out/log was not put back: another program has it open for writing" in told


def test_a_second_comparison_waits_its_turn(project):
    before = snapshot(project.write({"main.py": WAITING}).root)
    first = until_ready(project)
    assert project.run("torchguard", "explain").stderr == ""
    second = start(project, "repro", command=("rm", "-r", "out"), stderr=subprocess.PIPE, text=True)
    assert any("waiting for the other" in line for line in second.stderr)
    first.terminate()
    first.communicate(), second.communicate()
    assert snapshot(project.root) == before


@BOTH
@pytest.mark.parametrize("disk", [".", "/dev/shm"])
def test_a_huge_file_is_never_copied_to_be_replaced_removed_or_extended(project, through, disk):
    main = """
        import os, stand_in, sys
        os.chdir(sys.argv[1])
        open("truncated", "w").write("x"), open("appended", "a").write("x"), os.remove("removed")
        open("next", "w"), os.replace("next", "replaced")
        stand_in.train()
    """
    project.write({"main.py": main})
    with tempfile.TemporaryDirectory(dir=project.root / disk) as folder:
        paths = [Path(folder, name) for name in ("truncated", "appended", "removed", "replaced")]
        for path in paths:
            path.write_bytes(b"weights" * 1000)
            os.truncate(path, 10**10)

        def identities():
            return {p.name: (p.stat()[:7], p.stat().st_mtime_ns) for p in Path(folder).iterdir()}

        before = identities()
        # A copy would break this limit on the size of files.
        script = f"prlimit --fsize=unlimited python main.py {folder}"
        limited = ("prlimit", f"--fsize={10**9}:unlimited", *through)
        result = repro(project, script=script, through=limited)
        assert (result["verdict"], result["notes"], identities()) == ("same", [], before)


@BOTH
def test_a_file_that_cannot_be_protected_ends_the_run_before_the_write(project, through):
    main = "open('out/new', 'w'); open('data', 'r+').write('x'); open('saved', 'w')"
    before = snapshot(project.write({"main.py": main, "data": "d" * 10**6}).root)
    result = repro(project, through=("prlimit", "--fsize=100000", *through))
    assert "data cannot be protected: File too large" in result["reason"]
    assert "--keep" in result["advice"] and not (project.root / "saved").exists()
    assert snapshot(project.root) == before


@pytest.mark.parametrize("script", ["rm -rf out .torchguard", "mv .torchguard out/x"])
def test_the_command_cannot_remove_what_was_saved(project, script):
    before = snapshot(project.root)
    assert "TORCHGUARD_DIR" in repro(project, script=f"rm out/log; {script}")["reason"]
    assert snapshot(project.root) == before


def test_caches_and_kept_paths_stay(project):
    script = """
        mkdir -p home/.cache/huggingface/hub home/.cache/trainer data copy/__pycache__ __pycache__
        touch home/.cache/huggingface/hub/model home/.cache/trainer/ckpt copy/__pycache__/a.pyc
        touch __pycache__/a.pyc part && mv part data/set && truncate -s 200M download
    """
    before = set(snapshot(project.root, [".torchguard"]))
    env = {"HOME": str(project.root / "home")} | dict.fromkeys(("XDG_CACHE_HOME", "HF_HOME"), "")
    result = repro(project, "--keep", "data", script=script, env=env)
    new = set(snapshot(project.root, [".torchguard"])) - before
    assert {name for name in new if (project.root / name).is_file()} == {
        "home/.cache/huggingface/hub/model",
        "data/set",
        "__pycache__/a.pyc",
    }
    assert "copy" not in new and "home/.cache/trainer" not in new
    assert "209 MB" in result["notes"][0] and "--keep" in result["notes"][0]
    repro(project, script="true")
    assert not taken_away(project)


def test_a_cache_that_holds_the_project_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", ".")
    monkeypatch.setenv("TORCH_HOME", ".")
    kept = list(caches.caches())
    assert os.getcwd() not in kept and os.path.join(os.getcwd(), "hub") in kept


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
def test_it_needs_no_privilege(project):
    """Root without its capabilities is an ordinary user, and the files are someone else's."""
    before = snapshot(project.write({"main.py": f"{WRECKING}    stand_in.train([1])"}).root)
    os.chown(project.root / "out/old/1.pt", 1, 1)  # Linux refuses a hard link to it.
    script = "python main.py; chmod 0 out/new; chmod 500 out"
    plain = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")
    result = repro(project, script=script, through=plain)
    assert (result["verdict"], result["notes"], snapshot(project.root)) == ("same", [], before)
    assert (project.root / "out/old/1.pt").stat().st_uid == 1

"""Whatever a program does to a tree, and wherever it or the undoing is killed, the tree returns."""

import os
import random
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.support.comparisons import snapshot
from torchguard.repro.protocol.trace import Plan
from torchguard.repro.run import recovery
from torchguard.repro.run.files import seccomp, undo
from torchguard.repro.run.runner import Runner

PROGRAM = str(Path(__file__).with_name("random_changes.py"))
TREES = int(os.environ.get("RANDOM_TREES", "25"))


class Killed(BaseException):
    pass


def kill_the_undoing(monkeypatch, entries):
    """After an entry has been undone, and before the journal has been told."""
    original, left = undo._Replay.undo, iter(range(entries))

    def undo_and_die(self, entry):
        original(self, entry)
        if next(left, None) is None:
            raise Killed

    monkeypatch.setattr(undo._Replay, "undo", undo_and_die)


@pytest.mark.parametrize("feeder", ["seccomp", "hooks"])
@pytest.mark.parametrize("seed", range(3))
def test_the_tree_is_as_it_was(tmp_path, monkeypatch, feeder, seed):
    if feeder == "hooks":
        monkeypatch.setattr(seccomp, "why_unavailable", lambda: "the test says so")
    elif obstacle := seccomp.why_unavailable():
        pytest.skip(obstacle)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TORCHGUARD_DIR", raising=False)
    trees = [f"trees/{seed}-{number}" for number in range(TREES)]
    subprocess.run([sys.executable, PROGRAM, "make", *trees], check=True)
    before = snapshot("trees")
    command = [sys.executable, PROGRAM, "native" if feeder == "seccomp" else "python", *trees]
    runner = Runner([], 600, lambda message: None, lambda *_: nullcontext())
    with pytest.raises(Killed) if seed else nullcontext(), monkeypatch.context() as patch, runner:
        for _ in range(1 + seed % 2):  # The second run finds what the first left, as in --against.
            run = runner.run(command, Plan(1))
            assert (run.refusal, "Traceback" in run.side.output) == ("", False)
        assert snapshot("trees") != before
        if seed:
            kill_the_undoing(patch, random.Random(seed).randrange(100))
    told = recovery.recover_unless_in_use()
    assert (runner.notes, told[1:], bool(told)) == ([], [], bool(seed))
    assert snapshot("trees").items() ^ before.items() == set()
    assert not list(tmp_path.glob(".torchguard/repro/*/*.saved"))

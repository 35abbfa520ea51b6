"""The branches for Windows, against stand-ins. That does not show that it works there."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from torchguard.cli import signals, trial_runs, user_command
from torchguard.repro.run import starting


@pytest.fixture
def windows(monkeypatch):
    for module in (starting, signals):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32"))


def test_a_command_is_found_on_path_and_kept_from_ctrl_c(windows, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    stand_in = SimpleNamespace(Popen=lambda command, **given: given, CREATE_NEW_PROCESS_GROUP=512)
    monkeypatch.setattr(starting, "subprocess", stand_in)
    given = starting.start([os.path.basename(sys.executable)], {}, start_new_session=True)
    assert given == {"env": {}, "executable": sys.executable, "creationflags": 512}


def test_statuses(windows, monkeypatch):
    monkeypatch.setattr(signals, "os", None)
    assert [signals.end_like(status) for status in (3, -2, 0xC0000005)] == [3, 130, -1073741819]


def test_a_path_in_against_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(trial_runs, "os", SimpleNamespace(sep="\\"))
    words = trial_runs.command_words(r'python src\train.py "C:\My data\last.pt"')
    assert words == ["python", r"src\train.py", r"C:\My data\last.pt"]


def test_a_scratch_file_is_shared_and_then_removed():
    with user_command.scratch_file(b"ours ") as file:
        code = "import sys; open(sys.argv[1], 'ab').write(b'theirs')"
        subprocess.run([sys.executable, "-S", "-c", code, file.name], check=True)
        file.seek(0)
        assert file.read() == b"ours theirs"
    assert not os.path.exists(file.name)

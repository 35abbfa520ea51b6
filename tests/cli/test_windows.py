"""The branches for Windows, against stand-ins. That does not show that it works there."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from torchguard.cli import launching, repro, signals
from torchguard.model import liveness
from torchguard.supervision.following import Follower


@pytest.fixture
def windows(monkeypatch):
    for module in (liveness, signals):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32"))


def test_asking_whether_a_process_lives_sends_it_nothing(windows, monkeypatch):
    waits, closed = {1: 258, 2: 0}, []

    def open_process(access, inherit, pid):
        if pid not in waits:
            raise OSError("the parameter is incorrect")
        return pid

    api = SimpleNamespace(
        SYNCHRONIZE=0x100000,
        WAIT_TIMEOUT=258,
        OpenProcess=open_process,
        WaitForSingleObject=lambda handle, milliseconds: waits[handle],
        CloseHandle=closed.append,
    )
    monkeypatch.setattr(liveness, "_winapi", api, raising=False)
    monkeypatch.setattr(liveness, "os", None)
    assert [liveness.is_alive(pid) for pid in (1, 2, 3)] == [True, False, False]
    assert closed == [1, 2]


def test_a_command_is_found_on_path_and_kept_from_ctrl_c(windows, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    stand_in = SimpleNamespace(Popen=lambda command, **given: given, CREATE_NEW_PROCESS_GROUP=512)
    monkeypatch.setattr(signals, "subprocess", stand_in)
    given = signals.start([os.path.basename(sys.executable)], {}, start_new_session=True)
    assert given == {"env": {}, "executable": sys.executable, "creationflags": 512}


def test_statuses(windows, monkeypatch):
    monkeypatch.setattr(signals, "os", None)
    assert [signals.end_like(status) for status in (3, -2, 0xC0000005)] == [3, 130, -1073741819]


def test_a_path_in_against_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(repro, "os", SimpleNamespace(sep="\\"))
    words = repro._words(r'python src\train.py "C:\My data\last.pt"')
    assert words == ["python", r"src\train.py", r"C:\My data\last.pt"]


def test_a_scratch_file_is_shared_and_then_removed():
    with launching.scratch_file(b"ours ") as file:
        code = "import sys; open(sys.argv[1], 'ab').write(b'theirs')"
        subprocess.run([sys.executable, "-S", "-c", code, file.name], check=True)
        file.seek(0)
        assert file.read() == b"ours theirs"
    assert not os.path.exists(file.name)


def test_a_lagging_process_is_awaited_without_a_list_of_processes(tmp_path):
    follower = Follower(1)

    def is_finished_after(pid, *events):
        header = {"event": "trace", "time": time.time(), "pid": pid, "rank": None, "world": None}
        text = "".join(f"{json.dumps(event)}\r\n" for event in (header, *events))
        (tmp_path / f"{pid}.trace").write_bytes(text.encode())
        follower.look([str(tmp_path)])
        return [follower.is_finished(dict) for _ in range(5)][-1]

    limit = {"event": "end", "reason": "limit"}
    assert is_finished_after(os.getppid(), limit)
    assert not is_finished_after(os.getpid())
    assert is_finished_after(os.getpid(), limit)

"""The `baseline` setting, on every surface."""

import json

import pytest

from tests.support.mypy_runs import CONFIG, FAST, findings, mypy
from torchguard.cli import main

SETTING = {"pyproject.toml": '[tool.torchguard]\nbaseline = "ci/known.json"'}
HEAD = "from torch.backends import cudnn\n"
WRITE = "def tune{}():\n    cudnn.benchmark = True{}\n"
ONE = HEAD + WRITE.format(1, "")
EMPTY = '{"version": 1, "findings": []}'


@pytest.fixture(autouse=True)
def settings(project, monkeypatch):
    monkeypatch.chdir(project.write(SETTING).root)


def listed(path):
    return [entry["path"] for entry in json.loads(path.read_text())["findings"]]


def test_check_reads_and_writes_it_unless_given_another(project, monkeypatch, capsys):
    monkeypatch.chdir(project.write({"lib/a.py": ONE, "lib/other.json": EMPTY}).root / "lib")
    assert main(["check"]) == 2 and "there is no baseline" in capsys.readouterr().err
    assert main(["check", "--update-baseline"]) == main(["check"]) == 0
    assert listed(project.root / "ci/known.json") == ["../lib/a.py"]
    assert main(["check", "--baseline", "other.json"]) == 1


def test_each_project_of_a_repository_has_its_own(project):
    own = {"own/pyproject.toml": '[tool.torchguard]\nbaseline = "b.json"', "own/b.py": ONE}
    project.write({"a.py": ONE, "none/pyproject.toml": "[tool.torchguard]", "none/c.py": ONE} | own)
    assert main(["check", "--update-baseline"]) == 1
    assert listed(project.root / "ci/known.json") == ["../a.py"]
    assert listed(project.root / "own/b.json") == ["b.py"]
    assert main(["check", "a.py", "own"]) == 0


@pytest.mark.parametrize("command", [("mypy",), ("mypy.dmypy", "run", "--")], ids=["mypy", "dmypy"])
def test_mypy_counts_as_check_does_and_sees_edits(project, command):
    def lines():
        output = mypy(
            project, *command[1:], *FAST, "--warn-unused-ignores", "a.py", tool=command[0]
        )
        assert "unused-ignore" not in output
        return [line for _, line, _ in sorted(findings(output))]

    project.write({"a.py": ONE} | CONFIG)
    main(["check", "--update-baseline"])
    ignored = WRITE.format(0, "  # type: ignore[unscoped-flag]")
    project.write({"a.py": HEAD + ignored + WRITE.format(1, "") + WRITE.format(2, "")})
    try:
        assert lines() == [7]
        main(["check", "--update-baseline"])
        assert lines() == []
        project.write({"ci/known.json": "{"})
        done = project.run("python", "-m", *command, *FAST, "--warn-unused-ignores", "a.py")
        assert done.returncode and "not a valid baseline" in done.stdout + done.stderr
        project.write({"ci/known.json": EMPTY})
        assert lines() == [5, 7]
    finally:
        if command[1:]:
            project.run("dmypy", "kill")


def test_a_job_runs_without_the_file_and_its_record_makes_one(project):
    project.write({"a.py": ONE, "train.py": "import a\na.tune1()\nprint('trained')"})
    done = project.run("torchguard", "run", "--", "python", "train.py")
    assert (done.returncode, done.stdout) == (2, "trained\n")
    assert "error: there is no baseline" in done.stderr
    assert main(["report", "--update-baseline"]) == main(["report"]) == 0
    done = project.run("torchguard", "run", "--", "python", "train.py")
    assert done.returncode == 0 and "unscoped-flag" not in done.stderr


def test_only_a_new_leak_fails_pytest(project, forked):
    def run():
        return forked(
            "import pytest\nraise SystemExit(pytest.main(['--torchguard', '-pno:randomly']))"
        )

    leak = HEAD + "def test_leak():\n    cudnn.benchmark = True\n"
    project.write({"test_a.py": leak + "def test_restored():\n    assert not cudnn.benchmark\n"})
    done = run()
    assert done.status == 1 and "no baseline" in done.stdout and "2 passed" in done.stdout
    assert main(["report", "--update-baseline"]) == 0
    done = run()
    assert done.status == 0 and "no new leaks; 1 known" in done.stdout
    project.write({"test_b.py": leak})
    done = run()
    assert done.status == 1 and "1 new leak," in done.stdout
    assert "test_b.py:3" in done.stdout and "test_a.py:3" not in done.stdout

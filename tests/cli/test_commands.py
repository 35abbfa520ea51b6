"""The torchguard command, as a user runs it."""

import errno
import json
import os
import sys

import pytest

import torchguard
from tests.support.records import END, found, lines, process, start
from torchguard.cli import COMMANDS, main
from torchguard.model.rules.registry import RULES

RECORD = ".torchguard/run/1.jsonl"

NO_HOOKS = {"event": "notice", "time": 101.0, "message": "No hooks"}


@pytest.fixture
def cli(project, monkeypatch, capsys):
    """Runs the command in this process, and gives its status, output and errors."""
    monkeypatch.chdir(project.root)
    monkeypatch.delenv("TORCHGUARD_DIR", raising=False)

    def run(*args):
        try:
            status = main(args)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("program", [["torchguard"], ["python", "-m", "torchguard"]])
def test_both_spellings(project, program):
    assert project.run(*program, "--version").stdout == f"torchguard {torchguard.__version__}\n"
    assert project.write({RECORD: process(found())}).run(*program, "report").returncode == 1


def test_commands_import_neither_torch_nor_mypy(project):
    project.write({RECORD: process(found())})
    script = (
        "import sys; from torchguard.cli import main; main(['report']); main(['explain']);"
        "print({'torch', 'mypy', 'wrapt'} & set(sys.modules))"
    )
    assert project.run("python", "-c", script).stdout.endswith("\nset()\n")


def test_help(cli):
    status, overview, _ = cli("--help")
    assert status == 0
    for name in COMMANDS:
        assert name in overview
        assert cli(name, "--help")[1].startswith(f"usage: torchguard {name}")
    assert cli() == (2, "", overview)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["repotr"], 'unknown command "repotr"; did you mean "report"?'),
        (["explain", "frozen-flags"], 'did you mean "frozen-flag"?'),
        (["report", "--format", "jsno"], 'did you mean "json"?'),
        (["report"], "no run is recorded in .torchguard"),
        (["report", "gone\x1b"], "no run is recorded in gone\\x1b"),
        (["report", "file"], "file is a file; give the folder"),
    ],
)
def test_a_job_that_cannot_be_done_is_named_and_is_status_2(project, cli, args, words):
    project.write({"file": "x"})
    status, output, errors = cli(*args)
    assert (status, output) == (2, "")
    assert words in errors.splitlines()[-1]
    assert "Traceback" not in errors


def test_a_fault_of_its_own_is_not_taken_for_findings(cli, monkeypatch):
    monkeypatch.setattr("torchguard.cli.report.latest_run", lambda folder: 1 / 0)
    status, _, errors = cli("report")
    assert status == 2
    assert "ZeroDivisionError" in errors


@pytest.mark.parametrize("rule", RULES)
def test_explain(cli, rule):
    assert RULES[rule].summary in cli("explain")[1]
    status, page, _ = cli("explain", rule)
    assert status == 0
    assert page.startswith(f"{rule}: ")
    assert page.index("Wrong") < page.index("# reported") < page.index("Right")
    assert cli("explain", f"[{rule}]")[1] == page


@pytest.mark.parametrize(
    ("data", "expected_status", "verdict"),
    [
        (process(), 0, "No findings."),
        (process(b"?\n"), 2, "No findings in the lines that could be read."),
        (lines(start(), END), 0, "Nothing was checked."),
        (lines(start(), NO_HOOKS), 2, "Nothing was checked."),
    ],
)
def test_only_a_whole_guarded_run_is_called_clean(project, cli, data, expected_status, verdict):
    project.write({RECORD: data})
    status, output, _ = cli("report")
    assert (status, output.splitlines()[-1]) == (expected_status, verdict)


def test_json_has_relative_paths_and_warnings_go_to_standard_error(project, cli):
    project.write({RECORD: process(found(path=str(project.root / "pkg/lib.py")), b"?\n")})
    status, output, errors = cli("report", "--format", "json")
    document = json.loads(output)
    (finding,) = document["findings"]
    assert (status, document["version"], document["run"]["damaged_count"]) == (1, 1, 1)
    assert (finding["path"], finding["blocked"], finding["count"]) == ("pkg/lib.py", True, 1)
    assert errors == f"torchguard: warning: Skipped {RECORD}:4: not valid JSON\n"


def test_folders_come_from_arguments_or_the_environment(project, cli, monkeypatch):
    project.write(
        {"a/run/1.jsonl": process(found(), rank=0), "b/1.jsonl": process(found(), rank=1)}
    )
    assert "2 times; ranks 0-1" in cli("report", "a", "b")[1]
    monkeypatch.setenv("TORCHGUARD_DIR", "b")
    assert "seen: rank 1" in cli("report")[1]


def test_the_advice_leads_to_a_run_that_started_in_another_folder(project, cli):
    project.write({"src/.torchguard/run/1.jsonl": process(found())})
    status, _, errors = cli("report")
    assert status == 2 and "where the program starts" in errors and '"torchguard run"' in errors
    assert cli("report", "src/.torchguard")[0] == 1


def test_output_follows_a_link_and_keeps_the_files_permissions(project, cli):
    project.write({RECORD: process(found()), "real.txt": "old"})
    (project.root / "real.txt").chmod(0o640)
    (project.root / "link.txt").symlink_to("real.txt")
    assert cli("report", "--output", "link.txt") == (1, "", "")
    assert (project.root / "real.txt").read_text() == cli("report")[1]
    assert (project.root / "real.txt").stat().st_mode & 0o777 == 0o640


def test_a_failed_write_leaves_the_old_file_and_nothing_else(project, cli, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    project.write({RECORD: process(found()), "out/report.txt": "old"})
    monkeypatch.setattr(os, "fsync", full)
    status, _, errors = cli("report", "--output", "out/report.txt")
    assert status == 2
    assert errors == "torchguard: error: cannot write out/report.txt: No space left on device\n"
    assert [path.read_text() for path in (project.root / "out").iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("terminal", "no_color", "coloured"), [(True, "", True), (True, "1", False), (False, "", False)]
)
def test_colour(project, cli, monkeypatch, terminal, no_color, coloured):
    project.write({RECORD: process(found())})
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    assert ("\x1b[" in cli("report")[1]) is coloured


def test_what_the_terminal_cannot_encode_is_escaped(project):
    project.write({RECORD: process(found(source="größe = 1"))})
    result = project.run("torchguard", "report", env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (1, "")
    assert "gr\\xf6\\xdfe = 1" in result.stdout


def test_a_reader_that_leaves_early_is_no_error(project):
    project.write({RECORD: process(*(found(id=n, line=n) for n in range(3000)))})
    result = project.run("bash", "-o", "pipefail", "-c", "torchguard report | head -1")
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.startswith("Run of train.py")

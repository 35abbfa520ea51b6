"""Baselines and rule selection, through the command."""

import json

import pytest

from torchguard.cli import main

HEAD = "from torch.backends import cudnn\n\ndef tune():\n"
WRITE = "    cudnn.benchmark = True\n"
CALL = "    with cudnn.flags():\n        pass\n"
USE = ("--baseline", "base.json")
UPDATE = (*USE, "--update-baseline")


@pytest.fixture
def check(project, monkeypatch, capsys):
    monkeypatch.chdir(project.root)
    project.write({"a.py": HEAD + WRITE + CALL, "b.py": HEAD + WRITE})

    def run(*args):
        status = main(["check", "--no-cache", "--format", "json", *args])
        out, run.errors = capsys.readouterr()
        run.document = json.loads(out or "{}")
        return status, [(f["path"], f["line"]) for f in run.document.get("findings", [])]

    return run


def test_known_findings_pass_while_lines_move_and_new_ones_fail(project, check):
    assert check(*UPDATE) == (0, [])
    moved = "# a licence\n" + HEAD + "    if cudnn:\n        cudnn.benchmark  =  True  # why\n"
    project.write({"a.py": moved, "b.py": HEAD + WRITE + "\ndef other():\n" + WRITE})
    assert check(*USE) == (1, [("b.py", 7)])
    assert check.document["baseline"] == {"known": 2, "fixed": 1}


def test_it_holds_from_another_folder(project, check, monkeypatch):
    check(*UPDATE)
    monkeypatch.chdir(project.write({"sub/x.py": ""}).root / "sub")
    assert check("..", "--baseline", "../base.json") == (0, [])


@pytest.mark.parametrize("narrowing", [["b.py"], ["--select", "partial-seed"]])
def test_a_partial_update_keeps_what_it_did_not_check(project, check, narrowing):
    check(*UPDATE)
    before = (project.root / "base.json").read_text()
    check(*UPDATE, *narrowing)
    assert (project.root / "base.json").read_text() == before
    assert check.document["baseline"]["fixed"] == 0


def test_an_update_drops_deleted_files_but_keeps_unreadable_ones(project, check):
    check(*UPDATE)
    project.write({"a.py": "def ("})
    (project.root / "b.py").unlink()
    assert check(*UPDATE)[0] == 2 and "a.py" in check.errors
    entries = json.loads((project.root / "base.json").read_text())["findings"]
    assert [entry["path"] for entry in entries] == ["a.py", "a.py"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not a valid baseline"),
        ("<<<<<<< HEAD\n{}", "line 1"),
        ("[]", "not a valid baseline"),
        ('{"version": 1, "findings": [{"path": "a.py"}]}', "rule"),
        ('{"version": 2, "findings": []}', "format 2"),
    ],
)
def test_a_bad_baseline_is_an_error_and_is_kept(project, check, text, words):
    path = project.write({"base.json": text}).root / "base.json"
    for args in (USE, UPDATE):
        assert check(*args) == (2, [])
        assert "base.json" in check.errors and words in check.errors
    assert path.read_text() == text


def test_a_missing_baseline_is_an_error(check):
    assert check(*USE)[0] == 2 and "--update-baseline" in check.errors
    assert check("--update-baseline")[0] == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_saved_on_windows(project, check, encoding):
    check(*UPDATE)
    path = project.root / "base.json"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert check(*USE) == (0, [])


def test_fix_leaves_known_findings(project, check):
    check(*UPDATE)
    assert check(*USE, "--fix") == (0, [])
    assert "enabled" not in (project.root / "a.py").read_text()


def test_select_and_ignore(check, capsys):
    assert check("--select", "flags-disables-backend,partial-seed") == (1, [("a.py", 5)])
    assert check("--ignore", "unscoped-flag", "--ignore", "flags-disables-backend") == (0, [])
    with pytest.raises(SystemExit):
        check("--select", "unscoped")
    assert 'did you mean "unscoped-flag"' in capsys.readouterr().err

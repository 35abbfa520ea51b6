"""Baselines and rule selection, through the command."""

import json

import pytest

from tests.support.records import END, found, guarding, lines, process, start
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


@pytest.fixture
def report(project, check, capsys):
    """Reports on a new record, and gives the status and the counts of known and fixed."""

    def run(record, *args):
        project.write({"runs/1.jsonl": record})
        status = main(["report", "runs", "--format", "json", *args])
        out, run.errors = capsys.readouterr()
        return status, *json.loads(out or "{}").get("baseline", {}).values()

    return run


def entries(project):
    return json.loads((project.root / "base.json").read_text())["findings"]


def test_the_text_of_a_static_baseline_is_stable(project, check, report):
    text = (
        '{\n  "version": 1,\n  "findings": [\n    {"path": "b.py", "rule": "unscoped-flag",'
        ' "source": "cudnn.benchmark = True", "count": 1}\n  ]\n}\n'
    )
    project.write({"base.json": text})
    assert check("b.py", *USE) == check("b.py", *UPDATE) == (0, [])
    assert (project.root / "base.json").read_text() == text
    assert report(process(found(path=str(project.root / "b.py"))), *USE) == (0, 1, 0)


def test_a_report_fails_only_on_what_is_new(project, report):
    assert report(process(found()), *UPDATE) == (0, 1, 0)
    assert report(process(found(line=40)), *USE) == (0, 1, 0)
    assert report(process(found(), found(id=2, line=9)), *USE) == (1, 1, 0)
    assert report(process(), *USE) == (0, 0, 1)
    assert report(process(), *UPDATE) == (0, 0, 0) and entries(project) == []


def test_neither_command_settles_what_the_other_found(project, check, report):
    check(*UPDATE)
    static = entries(project)
    only_in_a_run = found(path=str(project.root / "a.py"), source="setattr(cudnn, name, True)")
    assert report(process(only_in_a_run, found(id=2)), *UPDATE) == (0, 2, 0)
    both = entries(project)
    assert len(both) == len(static) + 2
    assert check(*USE) == (0, []) and check.document["baseline"] == {"known": 3, "fixed": 0}
    assert check(*UPDATE) == (0, []) and entries(project) == both
    (project.root / "b.py").unlink()
    assert report(process(), *UPDATE) == (0, 0, 0) and entries(project) == static


def test_a_line_that_both_found_has_one_allowance(project, check, report):
    write = found(path=str(project.root / "b.py"))
    report(process(write), *UPDATE)
    assert check("b.py", *USE) == (1, [("b.py", 4)])
    check(*UPDATE)
    assert report(process(write, write | {"id": 2, "line": 9}), *USE) == (1, 1, 0)


@pytest.mark.parametrize(
    ("record", "status"),
    [
        (process(argv=["evaluate.py"]), 0),
        (process(b"?\n"), 2),
        (lines(start(), guarding()), 0),
        (lines(start(), END), 0),
        (process({"event": "crash", "time": 102.0, "error": "KeyError"}), 0),
    ],
    ids=["another program", "damaged", "killed", "unguarded", "crashed"],
)
def test_only_a_whole_run_of_the_same_program_settles_an_entry(project, report, record, status):
    installed = found(id=2, path="/env/site-packages/lib.py")
    report(process(found(path=str(project.root / "a.py")), installed), *UPDATE)
    before = entries(project)
    assert report(record, *USE) == report(record, *UPDATE) == (status, 0, 0)
    assert entries(project) == before


@pytest.mark.parametrize(
    ("here", "there"),
    [
        ("/env/lib/python3.11/site-packages/lib/a.py", "/usr/lib/python3/dist-packages/lib/a.py"),
        ("/env/site-packages/lib/a.py", "C:\\env\\Lib\\site-packages\\lib\\a.py"),
        ("/tmp/ipykernel_12/345.py", "/var/tmp/ipykernel_6/78.py"),
        ("<string>", "<string>"),
    ],
)
def test_an_entry_holds_on_another_machine(project, report, here, there):
    report(process(found(path=here), argv=["/env/bin/pytest"]), *UPDATE)
    (project.root / "base.json").rename(project.write({"sub/x": ""}).root / "sub/base.json")
    use, argv = ("--baseline", "sub/base.json"), ["/usr/lib/pytest/__main__.py", "-x"]
    assert report(process(found(path=there), argv=argv), *use) == (0, 1, 0)
    assert report(process(found(path="/site-packages/b/a.py"), argv=argv), *use) == (1, 0, 1)


def test_a_path_that_no_file_can_have(report):
    record = process(found(path="/app/\0\udce9\ud800/a.py"))
    assert report(record, *UPDATE) == report(record, *USE) == (0, 1, 0)


def test_several_baselines(project, check, report):
    check("a.py", *UPDATE)
    check("b.py", "--baseline", "b.json", "--update-baseline")
    assert check(*USE, "--baseline", "b.json", "a.py", "b.py") == (0, [])
    record = process(*(found(id=ord(n), path=str(project.root / f"{n}.py")) for n in "ab"))
    assert report(record, *USE) == (1, 1, 0)
    assert report(record, *USE, "b.json") == report(record, *USE, "b.json", "runs") == (0, 2, 0)
    assert report(record, *USE, "b.json", "--update-baseline") == (2,)
    assert "exactly one" in report.errors

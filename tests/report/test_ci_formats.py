"""SARIF, GitHub annotations and JUnit XML, read back as CI systems read them.

If the variable SARIF_SCHEMA names the SARIF 2.1.0 schema, each SARIF file is validated against it.
"""

import gzip
import json
import os
import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.records import escaped, found, lines, process, start
from torchguard.cli import main
from torchguard.model.findings import Finding, Occurrence, Place
from torchguard.model.rules.registry import RULES
from torchguard.report.formats import render, sarif
from torchguard.report.formats.line_hashes import LineHashes
from torchguard.report.result import Report

HEAD = "from torch.backends import cudnn\n\ndef tune():\n"
WRITE = "    cudnn.benchmark = True\n"
RECORD = ".torchguard/run/1.jsonl"
SCHEMA = os.environ.get("SARIF_SCHEMA") and os.path.abspath(os.environ["SARIF_SCHEMA"])
GITHUBS = "primaryLocationLineHash"
URI = re.compile(r"(file:///)?(?:[\w./~:-]|%[0-9A-F]{2})+", re.ASCII)

NO_HOOKS = {"event": "notice", "time": 101.0, "message": "No hooks"}


@cache
def validator():
    import jsonschema

    schema = json.loads(Path(SCHEMA).read_bytes())
    return jsonschema.validators.validator_for(schema)(schema)


def read_sarif(text):
    """The run, after the checks that code scanning makes."""
    document = json.loads(text)
    json.dumps(document, ensure_ascii=False).encode()  # No lone surrogate.
    if SCHEMA:
        validator().validate(document)
    assert document["version"] == "2.1.0"
    (run,) = document["runs"]
    rules = run["tool"]["driver"]["rules"]
    assert {rule["id"] for rule in rules} >= RULES.keys()
    for rule in rules:
        assert 0 < len(rule["shortDescription"]["text"]) <= 1024
        assert 0 < len(rule["fullDescription"]["text"]) <= 1024
        assert rule["help"]["text"]
    for result in run["results"]:
        assert rules[result["ruleIndex"]]["id"] == result["ruleId"]
        assert result["message"]["text"]
        uri, line, column, end_line, _ = region(result["locations"][0])
        assert URI.fullmatch(uri) and 1 <= line <= end_line and column >= 1
    alerts = {
        (result["ruleId"], region(result["locations"][0])[0], fingerprint)
        for result, fingerprint in zip(run["results"], fingerprints(run, GITHUBS), strict=True)
    }
    assert len(alerts) == len(set(fingerprints(run))) == len(run["results"])
    return run


def region(location):
    physical = location["physicalLocation"]
    keys = ("startLine", "startColumn", "endLine", "endColumn")
    return physical["artifactLocation"]["uri"], *map(physical.get("region", {}).get, keys)


def fingerprints(run, key="torchguard/v1"):
    return [result["partialFingerprints"][key] for result in run["results"]]


def read_github(text):
    *commands, last = text.splitlines()
    assert last.startswith("torchguard: ")
    annotations = []
    for command in commands:
        level, listed, message = re.fullmatch(r"::(\w+) (.*?)::(.*)", command).groups()
        pairs = (pair.split("=", 1) for pair in listed.split(","))
        properties = {key: unquote(value) for key, value in pairs}
        annotations.append({"level": level, "message": unquote(message), **properties})
    return annotations


def read_junit(text):
    (suite,) = ElementTree.fromstring(text.encode("ascii"))
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for total, tag in tags.items():
        assert int(suite.get(total)) == len(list(suite.iter(tag)))
    cases = suite.findall("testcase")
    assert len({case.get("name") for case in cases}) == len(cases)
    return cases


READERS = {"sarif": read_sarif, "github": read_github, "junit": read_junit}


@pytest.fixture
def ci(project, monkeypatch, capsys):
    project.write({".git/HEAD": ""})
    monkeypatch.chdir(project.root)
    monkeypatch.delenv("TORCHGUARD_DIR", raising=False)

    def run(name, *args):
        run.status = main([*args, "--format", name])
        return READERS[name](capsys.readouterr().out)

    return run


def test_places_start_at_the_repositorys_root(project, ci, monkeypatch):
    project.write({"sub/a b,é%:.py": HEAD + "    é = 1; cudnn.benchmark = True\n"})
    monkeypatch.chdir(project.root / "sub")
    (result,) = ci("sarif", "check")["results"]
    assert region(result["locations"][0]) == ("sub/a%20b%2C%C3%A9%25%3A.py", 4, 12, 4, 27)
    (note,) = ci("github", "check")
    assert (note["file"], note["line"], note["col"]) == ("sub/a b,é%:.py", "4", "12")
    assert (note["level"], note["title"]) == ("error", "torchguard (unscoped-flag)")
    (case,) = ci("junit", "check")
    assert (case.get("file"), case[0].get("type")) == ("sub/a b,é%:.py", "unscoped-flag")
    assert ci.status == 1


def test_a_checkout_without_git_starts_at_the_workspace(project, monkeypatch):
    monkeypatch.chdir(project.write({"sub/a.py": ""}).root / "sub")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project.root))
    report = Report((Finding("partial-seed", "Unseeded", str(project.root / "sub/a.py"), 1),))
    assert read_github(render(report, "github"))[0]["file"] == "sub/a.py"


def test_fingerprints_hold_when_lines_move_and_tell_twins_apart(project, ci):
    code = HEAD + WRITE + "def other():\n" + WRITE
    project.write({"a.py": code, "b.py": code})
    before = fingerprints(ci("sarif", "check"))
    project.write({"a.py": "# a licence\n\n" + code.replace("True", "True  # why")})
    assert len(before) == 4 and fingerprints(ci("sarif", "check")) == before


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_hashes_are_those_that_the_upload_step_gives(end):
    """The values are those that github/codeql-action publishes for these texts."""
    assert LineHashes(b"").of(1) == "c129715d7a2bc9a3:1"
    letters = LineHashes(end.join(["a ", "\tb", "c", "d"]).encode())
    assert list(map(letters.of, (1, 2, 5))) == ["271789c17abda88f:1", "54703d4cd895b18:1", None]
    repeats = LineHashes(f"Lorem ipsum dolor sit amet.{end}".encode() * 10)
    assert list(map(repeats.of, (6, 7))) == ["a7f2ff13bc495cf2:6", "a7f2ff1481e87703:1"]


def test_a_result_has_githubs_fingerprint_unless_two_alerts_would_merge(project, ci):
    stack = [{"path": str(project.root / "train.py"), "line": 2, "message": "main"}]
    called = [found(id=n, path=f"/opt/site-packages/{n}.py", stack=stack) for n in (0, 1)]
    gone = found(id=2, path=str(project.root / "gone.py"))
    project.write({"train.py": "a\nb\nc\nd", RECORD: process(*called, gone)})
    run = ci("sarif", "report")
    assert fingerprints(run, GITHUBS) == ["54703d4cd895b18:1", *fingerprints(run)[1:]]


def crowd(count):
    """Many findings of one rule, and last by place, one of another."""
    many = (
        Finding("unscoped-flag", f"{3 ** (n + 999):x}", "a.py", n + 1) for n in range(count - 1)
    )
    return (*many, Finding("partial-seed", "Unseeded", "z.py", 1))


def test_the_ten_annotations_that_show_name_each_kind_and_a_notice_counts_the_rest():
    problems = tuple(Place(f"bad{n}.py", 1, "Bad syntax") for n in range(12))
    notice, *notes = read_github(render(Report(crowd(30), files=14, problems=problems), "github"))
    assert notice["level"] == "notice" and "only 10 of 42 errors" in notice["message"]
    assert len(notes) == 42
    assert {note["file"] for note in notes[:10]} == {"bad0.py", "a.py", "z.py"}
    assert len(read_github(render(Report(crowd(10), files=2), "github"))) == 10


@pytest.mark.parametrize(
    ("limit", "value", "level"),
    [
        ("SHOWN_RESULTS", 20, "warning"),
        ("MOST_RESULTS", 20, "error"),
        ("MOST_ZIPPED_BYTES", 0, "error"),
    ],
)
def test_sarif_stays_within_code_scannings_limits_and_says_so(monkeypatch, limit, value, level):
    report = Report(crowd(60), files=2)
    whole = len(gzip.compress(render(report, "sarif").encode()))
    monkeypatch.setattr(sarif, limit, value or whole - 4000)
    run = read_sarif(text := render(report, "sarif"))
    kept = len(run["results"])
    assert kept <= sarif.MOST_RESULTS and (kept == 60) == (level == "warning")
    assert len(gzip.compress(text.encode())) <= sarif.MOST_ZIPPED_BYTES
    assert run["results"][-1]["ruleId"] == "partial-seed"
    (note,) = run["invocations"][0]["toolExecutionNotifications"]
    assert note["level"] == level
    assert f"Of 60 findings, this file holds {kept}," in note["message"]["text"]


def test_a_file_that_could_not_be_checked(project, ci):
    project.write({"good.py": "", "bad.py": "x = 1\ndef ("})
    (invocation,) = ci("sarif", "check")["invocations"]
    (notification,) = invocation["toolExecutionNotifications"]
    assert (ci.status, invocation["executionSuccessful"]) == (2, False)
    assert region(notification["locations"][0])[:2] == ("bad.py", 2)
    assert [(n["level"], n["file"]) for n in ci("github", "check")] == [("error", "bad.py")]
    assert [[child.tag for child in case] for case in ci("junit", "check")] == [["error"], []]


@pytest.mark.parametrize(
    ("record", "outcome", "levels"),
    [
        (process(), [], []),
        (lines(start()), ["skipped"], ["warning"]),
        (lines(start(), NO_HOOKS), ["error"], ["error"] * 2),
    ],
)
def test_only_a_guarded_run_passes(project, ci, record, outcome, levels):
    project.write({RECORD: record})
    assert [[child.tag for child in case] for case in ci("junit", "report")] == [outcome]
    assert [note["level"] for note in ci("github", "report")] == levels
    (invocation,) = ci("sarif", "report")["invocations"]
    assert [note["level"] for note in invocation["toolExecutionNotifications"]] == levels


@pytest.mark.parametrize("indent", [1, None])
@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("saved", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_notebooks_finding_is_at_its_line_of_the_file(project, ci, indent, split, saved):
    code = 'import torch\nx = "a\\": b"\n\ntorch.backends.cudnn.determinstic = True'
    source = code.splitlines(keepends=True) if split else code
    cells = [
        {"cell_type": "markdown", "source": source},
        {"cell_type": "code", "outputs": [{"text": source, "source": "x"}], "source": source},
    ]
    text = json.dumps({"cells": cells}, indent=indent)
    project.write({"n.ipynb": text.replace("\n", saved[1]).encode(saved[0])})
    (result,) = ci("sarif", "check")["results"]
    _, line, column, _, end = region(result["locations"][0])
    string = json.dumps(source[-1] if split else code)
    before = text[: text.rindex(string)]
    assert (line, column) == (before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1)
    assert end == column + len(string)
    assert result["message"]["text"].startswith("In cell 2, line 4: ")
    assert ci("github", "check")[0]["line"] == str(line)


def test_installed_code_is_shown_at_the_calling_line(project, ci):
    library = str(project.root / ".venv/lib/site-packages/lib/fast.py")
    stack = [
        {"path": str(project.root / "train.py"), "line": 9, "message": "main"},
        {"path": "<frozen importlib._bootstrap>", "line": 0, "message": "_load"},
        {"path": library, "line": 4, "message": "go"},
    ]
    related = [{"path": "/opt/a b.py", "line": 2, "message": "pinned [here]"}] * 2
    project.write(
        {RECORD: process(found(path=library, stack=stack, related=related, blocked=False))}
    )
    (result,) = ci("sarif", "report")["results"]
    assert (result["level"], *region(result["locations"][0])[:2]) == ("warning", "train.py", 9)
    assert result["message"]["text"].startswith("In <site-packages>/lib/fast.py:4: It leaks")
    assert result["message"]["text"].endswith("[pinned \\[here\\]](2)")
    assert region(result["relatedLocations"][1])[:2] == ("file:///opt/a%20b.py", 2)
    assert [region(frame["location"])[1] for frame in result["stacks"][0]["frames"]] == [4, None, 9]
    (note,) = ci("github", "report")
    assert (note["level"], note["file"], note["line"]) == ("warning", "train.py", "9")


@pytest.mark.parametrize(("now", "columns"), [(WRITE, (5, 27)), ("    pass\n", (1, None))])
def test_a_runs_columns_come_only_from_an_unchanged_line(project, ci, now, columns):
    project.write({"a.py": HEAD + now, RECORD: process(found(path=str(project.root / "a.py")))})
    (result,) = ci("sarif", "report")["results"]
    assert region(result["locations"][0])[2::2] == columns
    assert result["properties"]["source"] == WRITE.strip()


@pytest.mark.parametrize(("path", "uri"), [("<string>", "%3Cstring%3E"), ("", "%3Cunknown%3E")])
def test_a_place_without_file_or_line(project, ci, path, uri):
    project.write({RECORD: process(found(path=path, line=0))})
    assert region(ci("sarif", "report")["results"][0]["locations"][0])[:2] == (uri, 1)
    assert ci("github", "report")[0].keys() == {"level", "title", "message"}
    assert "file" not in ci("junit", "report")[0].attrib


AWKWARD = [
    *"<>&\"',:%{}[]\\ \t\r\n\0\x1b\x85\u2028\udce9\ud800\uffffé😀",
    "%0A",
    "](1)",
    "]]>",
    "::",
]


def test_what_a_terminal_would_obey_is_written_as_an_escape():
    finding = Finding("partial-seed", "é😀\t\n\0\x1b[2J\x85\u2028\u202e\u2066\udce9", "a.py", 1)
    (case,) = read_junit(render(Report((finding,), files=1), "junit"))
    assert case[0].get("message") == r"é😀\t\n\x00\x1b[2J\x85\u2028\u202e\u2066\udce9"


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.sampled_from(AWKWARD) | st.characters(exclude_characters="/")).map("".join))
@example("".join(AWKWARD))
@example("\udce9")
def test_any_text_stays_text(words):
    name = f"a{words}.py"
    path = os.path.join(os.getcwd(), name)
    place = Place(path, 2, words)
    seen = Occurrence(True, test=words, stack=(place,))
    finding = Finding("partial-seed", f"a{words}", path, 1, words, words, (place,), seen)
    odd = Finding(words, words, words, -1)
    report = Report((finding, finding, odd), files=1, problems=(place,))
    texts = {name: render(report, name) for name in READERS}
    for text in texts.values():
        assert all(escaped(line) == line for line in text.split("\n"))

    result, _, _ = read_sarif(texts["sarif"])["results"]
    message = result["message"]["text"].split("\n")[0].replace("{{", "{").replace("}}", "}")
    assert (re.sub(r"\\(.)", r"\1", message) if "](" in words else message) == escaped(f"a{words}")
    if not re.search(r"[\ud800-\udc7f\udd00-\udfff]", name):
        assert unquote_to_bytes(region(result["locations"][0])[0]).endswith(os.fsencode(name))

    notes = read_github(texts["github"])
    assert [note["level"] for note in notes] == ["error"] * 4
    shown = re.sub(r"[^\r\n]+", lambda part: escaped(part[0]), name)
    assert notes[0]["file"].endswith(shown) and notes[0]["line"] == "1"
    assert notes[0]["message"].startswith(f"{shown}:1: {shown.removesuffix('.py')}")

    cases = read_junit(texts["junit"])
    assert [case[0].tag for case in cases] == ["failure", "failure", "failure", "error"]
    expected = escaped(f"a{words}").replace("\uffff", "\\uffff").replace("\ufffe", "\\ufffe")
    assert cases[0][0].get("message") == expected

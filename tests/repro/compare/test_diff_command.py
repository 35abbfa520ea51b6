"""``torchguard diff``, and its three formats."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import pytest

from tests.report.test_html import AWKWARD
from tests.support.records import escaped
from tests.support.traces import imprint, settings, step, steps, write_trace
from torchguard.cli import main
from torchguard.model.findings import Place
from torchguard.records import marks
from torchguard.repro.compare.result import Cause, ComparedRun
from torchguard.repro.compare.sides import stored_run
from torchguard.repro.compare.traces import read_traces
from torchguard.repro.compare.verdict import compare
from torchguard.repro.output import render


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def diff(*arguments):
        status = main(["diff", *arguments])
        return status, "".join(capsys.readouterr())

    return diff


def parted(folder, text="plain"):
    """Two ranks that part at step 30, with `text` wherever a user's words can be."""
    at = {"path": text, "line": 2}
    for rank in (0, 1):
        options = {"rank": rank, "world": 2, "argv": [text]}
        write_trace(folder / "a", [settings(), *steps(50)], **options)
        late = [step(n, "y", generators={text: text}, at=at) for n in range(31 - rank, 51)]
        late[0] |= {"loss": imprint(text, -1)}
        events = [settings(environment={text: text}), *steps(30 - rank), *late]
        write_trace(folder / "b", events, **options)
    return compare(*(ComparedRun(str(folder / run), ("python", text), output=text) for run in "ab"))


def with_a_cause(result, text, *, is_certain=True):
    cause = Cause("order", Place(text, 41), text, text, is_certain, text, (Place(text, 7, text),))
    return replace(result, cause=cause, notes=(text,))


def test_the_latest_traced_run_of_a_folder_and_its_status(tmp_path, diff):
    write_trace(tmp_path / "a", steps(3))
    write_trace(tmp_path / "b/new", steps(3), time=300)
    write_trace(tmp_path / "b/old", steps(3, "y"), time=200)
    (tmp_path / "b/untraced").mkdir()
    status, text = diff("a", "b")
    assert status == 0
    assert text.startswith("Same for 3 optimizer steps.\nBoth runs went to their end.\n")
    assert diff("a", "b/old")[0] == 1
    marks.leave("b/new", "status", 7)
    status, text = diff("a", "b")
    assert (status, text.splitlines()[0]) == (2, "Unknown: run B ended with status 7.")
    assert "status 7" in diff("a", "b", "--output", "verdict.txt")[1]
    assert "status 7" in (tmp_path / "verdict.txt").read_text()


def test_nonsense_is_named(tmp_path, diff):
    file = write_trace(tmp_path / "a", steps(1))
    write_trace(tmp_path / "newer", steps(1), version=3)
    (tmp_path / "empty").mkdir()
    for b, said in (
        ("missing", "no folder missing"),
        ("empty", "no trace is in empty"),
        (str(file), "is a file"),
        ("newer", "trace format 3"),
        ("a/.", "the same run"),
    ):
        status, output = diff("a", b)
        assert status == 2 and said in output and "Traceback" not in output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_trace_as_windows_saves_it(tmp_path, diff, encoding):
    write_trace(tmp_path / "a", steps(3))
    file = write_trace(tmp_path / "b", steps(3))
    file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    assert diff("a", "b")[0] == 0


def test_json_needs_no_other_package(project):
    parted(project.root)
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['rich', 'jinja2', 'torch', 'mypy']))\n"
        "from torchguard.cli import main; sys.exit(main(['diff', 'a', 'b', '--format', 'json']))"
    )
    done = project.run("python", "-c", program)
    assert (done.returncode, done.stderr) == (1, "")
    result = json.loads(done.stdout)
    assert (result["version"], result["verdict"], result["steps"]) == (1, "different", 50)
    wanted = {"step": 30, "rank": 1, "path": None, "line": None, "related": [], "certain": False}
    assert wanted.items() <= result["first_difference"].items()
    assert result["differences"] == [{"what": "plain", "a": None, "b": "plain", "places": []}]


def test_without_a_cause_the_commands_can_be_pasted(tmp_path):
    *_, a, b, last = render(parted(tmp_path, "it's $mine.py"), "text").splitlines()
    run = ["run", "--trace", "--steps", "30", "--detail", "30", "--", "python", "it's $mine.py"]
    assert shlex.split(a)[2:] == shlex.split(b)[2:] == run
    assert shlex.split(last)[2:] == [shlex.split(line)[0].partition("=")[2] for line in (a, b)]


def test_a_cause_is_named_and_a_doubtful_one_is_called_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cause = Cause("generator", Place(str(tmp_path / "data.py"), 41), "no seed", "Seed it.", True)
    result = replace(parted(tmp_path), cause=cause)
    text = "Different from step 30, on rank 1.\ndata.py:41: no seed\n  Seed it.\n"
    assert render(result, "text").startswith(text)
    wanted = {"kind": "generator", "path": "data.py", "line": 41, "certain": True}
    assert wanted.items() <= json.loads(render(result, "json"))["first_difference"].items()
    for name in ("text", "html"):
        assert "is not certain" not in render(result, name)
        assert "is not certain" in render(with_a_cause(result, "a", is_certain=False), name)


def test_users_text_stays_text(tmp_path):
    def variants(text):
        result = parted(tmp_path / str(len(text)), text)
        failed = replace(result, verdict="unknown", first=None, reason=text, advice=text)
        return result, with_a_cause(result, text), failed

    awkward = AWKWARD.replace("\n", "")
    for plain, odd in zip(variants("plain"), variants(awkward), strict=True):
        assert escaped(awkward) in render(odd, "text") and "\x1b" not in render(odd, "text")
        tags = [re.findall(r"<[/!]?\w*", render(result, "html")) for result in (plain, odd)]
        assert tags[0] == tags[1]


def test_real_runs_that_part_by_rounding_and_end_in_nan(project):
    program = """
        import multiprocessing, torch, torch._dynamo

        def train(nudge):
            torch.manual_seed(0)
            net = torch.nn.Linear(32, 8)
            optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
            for factor in (1, 1 + nudge, float("nan")):
                optimizer.zero_grad()
                net(torch.randn(8, 32) * factor).square().mean().backward()
                optimizer.step()

        for nudge in (0, 1e-5, 0):  # One import serves three runs.
            child = multiprocessing.get_context("fork").Process(target=train, args=[nudge])
            child.start()
            child.join()
    """
    project.write({"train.py": program})
    project.run("torchguard", "run", "--trace", "--", "python", "-m", "train", check=True)
    side, runs = stored_run(str(project.root / ".torchguard")), []
    for trace in read_traces(side.folder):
        (folder := project.root / str(trace.pid)).mkdir()
        shutil.copy(trace.path, folder)
        runs.append(replace(side, folder=str(folder)))
    result, pair = compare(runs[0], runs[1]), compare(runs[0], runs[2])
    assert (result.first.step, result.first.kind, result.first.place.line) == (2, "data", 10)
    assert 1e-6 < result.first.size < 1e-4
    assert "--detail 2 -- python -m train\n" in render(result, "text")
    assert pair.verdict == "same" and "NaN or infinity at step 3" in pair.notes[0]


def test_the_page_of_a_large_job_leads_with_the_guilty_rank(tmp_path):
    for run in "ab":
        for rank in range(40):
            history = run if rank == 39 else "x"
            write_trace(tmp_path / run, steps(1, history), rank=rank, world=40)
    page = render(compare(*(ComparedRun(str(tmp_path / run)) for run in "ab")), "html")
    assert re.findall(r"<b>(rank \d+)", page)[:2] == ["rank 39", "rank 0"]
    assert "8 more processes, of which 0 differ" in page

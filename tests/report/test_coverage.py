"""What a result without findings says that it covers, in the terminal."""

from dataclasses import replace

import pytest

from tests.report.test_html import RUN
from tests.support.programs import WARN
from torchguard.cli import main
from torchguard.records.process_record import Launch
from torchguard.records.runs import latest_run
from torchguard.report.formats import render
from torchguard.report.formats.html.code_spans import code_spans
from torchguard.report.merging import read_runs
from torchguard.report.result import Report


def test_check_names_the_rules_that_were_off(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text("x = 1\n")
    (tmp_path / "pyproject.toml").write_text(
        '[tool.torchguard]\nper-file-ignores = {"b.py" = ["partial-seed"]}\n'
    )
    assert main(["check", "--no-cache", "--select", "partial-seed,frozen-flag"]) == 0
    checked, off, partly, *_, verdict = capsys.readouterr().out.splitlines()
    assert checked.startswith("Checked: the source of 2 files, with 2 of ")
    assert "unscoped-flag" in off and "frozen-flag" not in off
    assert partly == "Rules that are off in some files: partial-seed."
    assert verdict == "No findings in 2 files."


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({"succeeded": True}, "finished with status 0"),
        ({"succeeded": True, "was_stopped": True}, "until --steps stopped"),
        ({"crashes": ("It crashed",)}, "until the program failed"),
        ({"is_open_ended": True}, "not known to have finished"),
        ({}, "status was not recorded"),
    ],
)
def test_a_run_says_how_far_it_was_watched(facts, said):
    run = replace(RUN, launch=Launch(0, "id", ("a.py",), "warn"), **facts)
    assert said in render(Report((), run), "text")


def test_a_real_run_names_its_workers_and_its_stop(project):
    program = """
        import torch
        net = torch.nn.Linear(1, 1)
        workers = {"num_workers": 1, "multiprocessing_context": "fork"}
        for batch in torch.utils.data.DataLoader(torch.ones(4, 1), **workers):
            pass
        with torch.no_grad():
            for _ in range(10**6):
                net(batch)
    """
    project.write({"train.py": program})
    done = project.run("torchguard", "run", "--trace", "--steps", "2", "--", "python", "train.py")
    assert "in 1 process and its DataLoader workers." in done.stderr
    assert "How far: until --steps stopped" in done.stderr


@pytest.mark.parametrize(
    ("fix", "code"),
    [
        ('Use "with flags(a="high", b=1):" here', ['with flags(a="high", b=1):']),
        (
            "Pass generator=torch.Generator().manual_seed(S), then",
            ["generator=torch.Generator().manual_seed(S)"],
        ),
        (
            "Set torch.backends.cudnn.benchmark = False: with it",
            ["torch.backends.cudnn.benchmark = False"],
        ),
        ("Seed once (at start-up). Then go on.", []),
    ],
)
def test_the_code_in_a_fix(fix, code):
    assert [piece for piece, is_code in code_spans(fix) if is_code] == code


def test_the_state_lists_a_line_once_and_marks_the_latest_seed_and_shared_settings(forked):
    program = """
        import torchguard.enforce, torch

        def sample():
            torch.manual_seed(7)
            torch.rand(1)

        torch.manual_seed(1)
        torchguard.set_flags(float32_matmul_precision="high", cudnn_benchmark=True)
        sample(), sample(), sample()
    """
    outcome = forked(program, env=WARN)
    report = read_runs([latest_run(str(outcome.root / ".torchguard"))])
    lines = [line.strip() for line in render(report, "text").splitlines()]
    first, second = (line for line in lines if line.startswith("seed "))
    assert first.endswith("main.py:7") and second.endswith("main.py:4 (the latest)")
    (shared,) = (line for line in lines if "share one setting" in line)
    assert "cuda_matmul_allow_tf32" in shared and "cudnn_benchmark" not in shared
    assert shared in (page := render(report, "html")) and page.count("(the latest)") == 1

"""The page of a comparison, in a browser."""

import math
from dataclasses import replace

import pytest

from tests.report.test_html import AWKWARD, PHONE, browser, label_of, show  # noqa: F401
from tests.repro.compare.test_diff_command import parted, with_a_cause
from tests.support.records import escaped
from tests.support.traces import steps, write_trace
from torchguard.model.findings import Finding, Place
from torchguard.repro.compare.result import (
    Cause,
    ComparedRun,
    CurvePoint,
    DifferingResult,
    Experiment,
    ProcessSteps,
    unknown,
)
from torchguard.repro.compare.verdict import compare
from torchguard.repro.output import render
from torchguard.repro.output.curves import LinearScale, curves


@pytest.fixture
def view(show, tmp_path):  # noqa: F811
    def view(comparison, **options):
        (tmp_path / "report.html").write_text(render(comparison, "html"))
        return show(**options)

    return view


def with_curve(result, length, parts_at):
    first = replace(result.first, step_a=parts_at, step_b=parts_at)
    gaps = ((n, max(0, n - parts_at + 1) / length) for n in range(1, length + 1))
    curve = tuple(CurvePoint(n, 2 - n / length, 2 - n / length + gap, gap) for n, gap in gaps)
    track = replace(result.tracks[0], first_difference=first, curve=curve)
    return replace(result, first=first, tracks=(track,))


def test_the_answer_comes_first(tmp_path, view):
    result = with_curve(parted(tmp_path, "train.py"), 50, 30)
    named = DifferingResult("gradients", 0.1, True, ("head.weight", "head.bias"), 6)
    fix = "Seed it before this line: torch.manual_seed(0)."
    page = view(
        replace(
            result,
            first=replace(result.first, results=(named,)),
            cause=Cause("generator", Place("data.py", 41), "no seed", fix, True, "x = noise()"),
            experiments=(
                Experiment("one thread", "A=1", "different"),
                Experiment("a seed", "B=2", "same"),
            ),
            advice="With a seed, two more runs were the same: B=2 python train.py",
            findings=(Finding("partial-seed", "Only CUDA is seeded", "train.py", 3),),
        ),
        viewport={"width": 1000, "height": 600},
    )
    text = page.inner_text("main")
    order = [
        "Different from",
        "data.py:41",
        "x = noise()",
        "B=2",
        "one thread",
        "they differ from",
        "train.py:9",
    ]
    assert sorted(order, key=text.index) == order and text.count("B=2") == 1
    assert page.inner_text("#cause .snippet") == "torch.manual_seed(0)"
    cure = page.locator("#experiments code")
    assert cure.inner_text() == "B=2 python train.py" and cure.bounding_box()["y"] < 580
    assert page.locator("#modules li").all_inner_texts() == ["head.weight", "head.bias"]
    assert "Only CUDA is seeded" in page.inner_text("#also")


def test_a_long_run_is_plotted_on_a_phone_and_read_by_keyboard(tmp_path, view):
    page = view(with_curve(parted(tmp_path), 100_000, 75_000), viewport=PHONE)
    assert (tmp_path / "report.html").stat().st_size < 200_000
    a, b = (
        page.locator(f"#losses .plot .run-{run}").evaluate(
            "p => (({y, width, height}) => [y, width, height])(p.getBBox())"
        )
        for run in "ab"
    )
    assert a == pytest.approx([0, 100, 100], abs=0.5) and b == pytest.approx([0, 100, 75], abs=0.5)
    for plot in ("#losses", "#distance"):
        axis, mark = (
            page.locator(f"{plot} {part}").first.bounding_box() for part in ("line", ".parts")
        )
        assert (mark["x"] - axis["x"]) / axis["width"] == pytest.approx(0.75, abs=0.02)
    page.press("#curves summary", "Enter")
    assert page.locator("#curves tr", has_text="75000").locator("td").last.inner_text() == "1e-05"
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_odd_losses_leave_gaps_and_are_named():
    def drawn(*losses):
        points = (CurvePoint(n, 1.0, loss, None) for n, loss in enumerate(losses, 1))
        return curves(ProcessSteps("job", (), None, tuple(points)))

    broken = drawn(3.0, math.nan, -1.0)
    assert broken.losses.paths["run-b"] == "M0.0 0.0h0M100.0 100.0h0"
    assert (broken.not_finite, broken.distance) == ([("B", 2)], None)
    assert drawn(1.0).losses.paths["run-b"] == "M50.0 50.0h0"
    assert drawn(1e308, -1e308).losses.paths["run-b"] == "M0.0 0.0h0L100.0 100.0"


def test_on_a_phone_each_cell_keeps_its_heading(tmp_path, view):
    page = view(with_a_cause(parted(tmp_path, AWKWARD), AWKWARD), viewport=PHONE)
    assert page.inner_text("h1") == "Different from step 30, on rank 1"
    assert page.inner_text("article > p") == escaped(AWKWARD)
    assert page.locator(".source span").first.inner_text() == "41"
    assert list(map(label_of, page.locator("#settings td:visible").all())) == ["Run A", "Run B"]
    for summary in page.locator(".track summary").all():
        summary.press("Enter")
    assert page.locator(".parting th").all_inner_texts() == ["30", "31"]
    assert page.locator(".parting .differs").count() == 6
    assert "13 more steps" in page.locator(".track").first.inner_text()
    assert page.locator(".track td:empty").count() > 0
    assert page.eval_on_selector_all(".track td", "all => all.every(cell => cell.offsetWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_same_says_where_it_stopped_and_what_it_compared(tmp_path, view):
    for run in "ab":
        write_trace(tmp_path / run, steps(20), "limit", steps=20)
    result = compare(*(ComparedRun(str(tmp_path / run)) for run in "ab"))
    for text in (view(result).inner_text("header"), render(result, "text")):
        assert "stopped at the limit" in text and "Not compared: anything after step 20." in text
        assert "Compared: initial parameters, losses, gradients, updated parameters." in text


def test_unknown_gives_a_next_step_and_no_run_that_never_ran(view):
    a = ComparedRun("runs/a", ("python", "train.py"), 1, "KeyError", "runs/a.log")
    result = unknown("run A ended with status 1", a, ComparedRun("", a.command))
    for text in (view(result).inner_text("main"), render(result, "text")):
        assert "then compare again" in text and "runs/a.log" in text and "Run B" not in text


@pytest.mark.parametrize("losses", [(1.4223, 1.4307), (0.0, 3.0), (5.0,), (1e9, 1e9 + 1)])
def test_each_label_of_the_loss_axis_stands_at_its_own_value(losses):
    scale = LinearScale(losses)
    assert len(scale.ticks()) == (5 if losses[1:] else 1)
    assert all(abs(scale.at(float(label)) - y) <= 1 for y, label in scale.ticks())


def test_a_finding_on_the_line_of_the_cause_is_not_told_twice(tmp_path):
    cause = Cause("generator", Place("a.py", 3), "unseeded", "Seed it.", is_certain=True)
    findings = (Finding("late-seed", "Twice", "a.py", 3), Finding("late-seed", "Once", "a.py", 4))
    comparison = replace(parted(tmp_path), cause=cause, findings=findings)
    for format in ("text", "html"):
        shown = render(comparison, format)
        assert "Once" in shown and "Twice" not in shown

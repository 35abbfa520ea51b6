"""`parity`'s three formats, on hand-made results."""

import json
import math
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from tests.support.records import escaped
from torchguard.model.findings import Place
from torchguard.report.formats.html.log_scale import LogScale, thinned
from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.output.parity import render
from torchguard.repro.parity.result import Distance, ParityChange, ParityResult

OLD, NEW = ComparedRun("", ("python", "old.py")), ComparedRun("", ("python", "new.py", "a b"))
EQUIVALENT = ParityResult("equivalent", OLD, NEW, 4, largest=1.44e-15, own_distance=4e-3)
AWKWARD = "</title></svg><b id=x>\"'&amp; {{ 1 }} <!-- \x1b[2J\n\0caf\udce9 é😀"


def distances(modules, steps=4, changed_from=math.inf):
    """Rounding, up to a module of step 2."""

    def made(step, stage, n, tensor):
        is_changed = (step, n) >= (2, changed_from) and changed_from < modules
        gap = 4.5e-6 * (1 + n % 7) if is_changed else 3e-16 * (1 + n % 5)
        return Distance(step, stage, f"blocks.{n}{tensor}", gap, 2.3e-16 * (1 + n % 3))

    tensors = [("forward", ""), ("gradients", ".weight"), ("gradients", ".bias")]
    return tuple(
        made(step, stage, n, tensor)
        for step in range(1, steps + 1)
        for stage, tensor in [*tensors, ("update", ".weight")]
        for n in range(modules)
    )


@pytest.fixture
def changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.py").write_text("import torch\ny = norm(x, 1e-5)\n")
    (tmp_path / "new.py").write_bytes(b"\xef\xbb\xbfy = norm(x, 1e-6) if a < b else x\r\n")
    places = Place(str(tmp_path / "new.py"), 1), Place(str(tmp_path / "old.py"), 2)
    first = ParityChange(
        2, "forward", "blocks.5", 4.5e-6, "blocks.5 returns other values", "Align them.", *places
    )
    return ParityResult("changed", OLD, NEW, 4, first=first, distances=distances(12, 4, 5))


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.text, self.source = [], "", render(result, "html")
        self.feed(self.source.encode("ascii").decode())
        self.text = self.text[self.text.index("Dark") :]

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def heights(self, kind):
        circles = (a for tag, a in self.tags if tag == "circle" and a["class"] == kind)
        return [float(each["cy"][:-1]) for each in circles][1:]  # The first is the legend's.


def for_people(result):
    return render(result, "text"), Page(result).text


def test_a_change_leads_with_both_lines_and_the_advice(changed):
    assert render(changed, "text").splitlines() == [
        "Changed at step 2, in the forward pass: blocks.5 returns other values.",
        "  old: old.py:2",
        "      2 | y = norm(x, 1e-5)",
        "  new: new.py:1",
        "      1 | y = norm(x, 1e-6) if a < b else x",
        "In float64, the values there differ by 4.5e-06 of their size.",
        "  Align them.",
    ]
    text = Page(changed).text
    order = [
        "Changed at step 2",
        "blocks.5 returns",
        "old.py:2",
        "1e-5)",
        "a < b",
        "Align",
        "floor",
    ]
    assert sorted(order, key=text.index) == order


def test_a_change_as_json(changed):
    found = json.loads(render(changed, "json"))
    assert (found["version"], found["verdict"], found["advice"]) == (1, "changed", "Align them.")
    wanted = {"step": 2, "stage": "forward", "module": "blocks.5", "path": "new.py", "line": 1}
    wanted |= {"size": 4.5e-6, "old": {"path": "old.py", "line": 2}}
    assert wanted.items() <= found["first_difference"].items()


def test_a_references_line_is_not_read_from_todays_file(changed):
    for text in for_people(replace(changed, reference="parity.json")):
        assert "new.py:1" in text and "old.py:2" not in text and "1e-5)" not in text


def test_a_line_that_both_share_is_shown_once(changed):
    first = replace(changed.first, old_place=changed.first.place)
    for text in for_people(replace(changed, first=first)):
        assert text.count("new.py:1") == 1


def test_a_program_that_does_not_train_has_calls(changed):
    for text in for_people(replace(changed, trains=False)):
        assert "Changed at model call 2" in text


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, ["Equivalent for 4 steps", "at most 1.4e-15", "by 0.4%", "dropout's masks"]),
        ({"largest": 0.0, "own_distance": 0.0}, ["buffers show no", "gradients show no"]),
        ({"own_distance": math.inf, "notes": ("It overflows.",)}, ["It overflows."]),
        ({"verdict": "saved", "reference": "p.json"}, ["Saved 4 steps in p.json"]),
    ],
)
def test_what_a_clean_result_claims(changes, said):
    for text in for_people(replace(EQUIVALENT, **changes)):
        assert [words for words in said if words not in text] == []
        assert "e+00" not in text and "inf apart" not in text


def test_unknown_gives_the_line_the_way_forward_and_the_failed_programs_output(changed):
    failed = replace(NEW, status=1, output="".join(f"line {n}.\n" for n in range(99)))
    fields = {"reason": "it asserts", "advice": "Drop it.", "place": changed.first.place}
    result = ParityResult("unknown", replace(OLD, output="healthy"), failed, **fields)
    for text in for_people(result):
        said = ["Unknown", "asserts.", "a < b", "Drop it.", "of the new program", "line 98."]
        assert sorted(said, key=text.index) == said
        assert "healthy" not in text and "line 0." not in text
    found = json.loads(render(result, "json"))
    assert (found["first_difference"], found["path"], found["line"]) == (None, "new.py", 1)


def test_what_is_not_finite_or_zero_has_a_place(changed):
    ends = [Distance(2, "forward", f"m{gap}", gap, 1e-16) for gap in (0.0, 1e-15, 1.0, math.inf)]
    first = replace(changed.first, size=math.inf)
    result = replace(changed, first=first, own_distance=math.inf, distances=tuple(ends))
    page = Page(result)
    heights = page.heights("within") + page.heights("beyond")
    assert heights == sorted(set(heights), reverse=True) and (heights[0], heights[3]) == (100, 0)
    assert "NaN or infinity" in page.text and "not finite" in page.text
    found = json.loads(render(result, "json"), parse_constant=pytest.fail)
    assert found["own_precision"] == {"distance": None, "finite": False}


def test_each_module_is_plotted_once_a_stage_by_its_farthest_tensor(changed):
    bias = Distance(1, "gradients", "blocks.3.bias", 7.7e-3, 1e-16)
    page = Page(replace(changed, distances=(*distances(12, 1), bias)))
    assert (len(page.heights("within")), len(page.heights("beyond"))) == (35, 1)
    assert page.heights("beyond")[0] < min(page.heights("within"))
    assert "blocks.3.bias7.7e-031.0e-16no" in page.text


def test_a_large_model_gives_a_small_page_that_keeps_the_change(changed):
    lone = Distance(9, "forward", "blocks.1234", 7.7e-9, 1e-16)
    first = replace(changed.first, step=9, module=lone.name)
    page = Page(replace(changed, first=first, distances=(*distances(2000, 12), lone)))
    assert len(page.source) < 600_000 and len(page.heights("beyond")) == 1
    assert "blocks.12347.7e-09" in page.text and "Not shown: 6 more steps" in page.text
    assert re.findall(r" open>\s*<summary><b>(.*?)<", page.source) == ["Step 9"]


def test_users_text_stays_text():
    def everywhere(words):
        run, place = ComparedRun("", (words,), 1, "out" + words.replace("\n", "")), Place(words, 0)
        first = ParityChange(1, "forward", words, 1.0, words, words, place, Place(words, 0, "old"))
        common = {"notes": (words,), "distances": (Distance(1, "forward", words, 1.0, 1e-16),)}
        yield ParityResult("changed", run, run, first=first, **common)
        yield ParityResult("unknown", run, run, reason=words, advice=words, place=place, **common)
        yield ParityResult("saved", run, run, reference=words, **common)

    for awkward, plain in zip(everywhere(AWKWARD), everywhere("plain"), strict=True):
        assert Page(awkward).tags == Page(plain).tags
        for text in for_people(awkward):
            assert escaped(AWKWARD) in text and "\x1b" not in text
        assert json.loads(render(awkward, "json"))["notes"] == [AWKWARD]


@pytest.mark.parametrize("values", [[], [0], [1.0], [5e-324, 1e308], [2e-16, 3e-3, math.nan]])
def test_a_scale_holds_its_values_and_has_few_ticks(values):
    scale = LogScale(values)
    ticks = [at for at, _ in scale.ticks()]
    assert all(0 <= at <= 100 for at in [*map(scale.at, values), *ticks])
    assert 2 <= len(set(ticks)) == len(ticks) <= 8


def test_a_scale_is_logarithmic():
    scale = LogScale([1e-4, 1])
    assert (scale.at(1e-2), scale.at(1e-3)) == (50, 75) and (75, "1e-3") in scale.ticks()


def test_thinning_keeps_peaks_in_order():
    assert thinned([1, 9, 2, 3, 8, 4, 5], 3, float) == [9, 3, 8]
    assert (thinned([2, 1], 3, float), thinned([], 3, float)) == ([2, 1], [])


def test_the_page_fits_a_phone_offline_and_opens_by_keyboard(changed, tmp_path):
    pytest.importorskip("playwright")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    from tools.html_screenshot import chromium

    long = Distance(2, "forward", "decoder." * 30, 1.0, 1e-16)
    file, faults = tmp_path / "parity.html", []
    file.write_text(render(replace(changed, distances=(*changed.distances, long)), "html"))
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 340, "height": 700})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda r: r.url == file.as_uri() or faults.append(r.url))
        page.goto(file.as_uri())
        page.locator("details[open] .panel summary").first.press("Enter")
        assert page.get_by_role("columnheader", name="Floor").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert faults == []

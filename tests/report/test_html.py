"""The HTML report, as a file and in a browser."""

import shutil
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.records import escaped
from torchguard.model.findings import Finding, Occurrence, Place
from torchguard.records.process_record import Launch
from torchguard.records.timeline import EndState, HeldValue, TimedChange, Timeline
from torchguard.report.formats import render
from torchguard.report.formats.html import PAGE
from torchguard.report.result import BaselineCounts, Report, Run

RUN = Run((), None, 1, 0, (), ("2.13.0",), ("cudnn_benchmark",), (), (), (), 0)
AWKWARD = "</script></noscript><b id=x>\"'&amp; {{ 1 }} <!-- \x1b[2J\n\0caf\udce9 é😀"
PHONE = {"width": 360, "height": 700}


def label_of(cell):
    """The heading that is shown before it."""
    return cell.evaluate("cell => getComputedStyle(cell, '::before').content").strip('": ')


def many(count):
    def finding(n):
        rule = "partial-seed" if n % 2 else "unscoped-flag"
        seen = Occurrence(n == count - 1, ranks=(n % 5, n % 5 + 1), stack=(Place("m.py", 1, "go"),))
        return Finding(rule, f"Message <{n}>", f"file{n % 3}.py", n + 1, occurrence=seen)

    return Report(tuple(map(finding, range(count))), RUN)


def with_text_everywhere(words):
    place = Place(words, 2, words)
    seen = Occurrence(True, ranks=(0,), test=words, stack=(place,))
    setting = HeldValue(words, words, words, words, place)
    run = Run(
        (words,), Launch(0, words, (words,), words), 2, 0, (0, 1), (words,), (words,), (words,),
        (words,), (place,), 1,
        (EndState(((words, words),), (words,), (setting,), (setting,), (setting,), True),),
        (Timeline(words, 1, 0, 0, 1, True, (TimedChange(0, words, words, words, words, place),)),),
    )  # fmt: skip
    finding = Finding(words, words, words, 1, words, words, (place,), seen)
    return Report((finding,) * (PAGE + 1), run, problems=(place,))


class Parsed(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(render(report, "html").encode("ascii").decode())

    def handle_starttag(self, tag, attrs):
        if ("class", "snippet") not in attrs:  # The code in a fix.
            self.tags.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.text += data


@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(st.text(st.sampled_from("<>/\"'&=b; \r\x1b\x9b\u202e\udc80é")))
def test_no_text_changes_the_structure(text):
    words = f"a{text}z"
    page = Parsed(with_text_everywhere(words))
    assert page.tags == Parsed(with_text_everywhere("plain")).tags
    assert escaped(words) in page.text


@pytest.mark.parametrize(
    ("report", "said"),
    [
        (Report((), RUN), ["No findings", "1 flag guarded on torch 2.13.0", "cudnn_benchmark"]),
        (Report((), replace(RUN, torch_versions=())), ["Nothing was checked", "ever guarded"]),
        (Report((), replace(RUN, damaged_count=1)), ["in the lines that could be read"]),
        (Report((), replace(RUN, unfinished=1)), ["1 process recorded no end"]),
        (Report((), files=0), ["Nothing was checked"]),
        (
            Report((), files=3, baseline=BaselineCounts(4, 1)),
            ["No new", "3 files", "4 known, 1 fixed"],
        ),
    ],
)
def test_a_report_without_findings_says_what_was_covered(report, said):
    text = Parsed(report).text
    assert [words for words in said if words not in text] == []


def test_check_writes_it(project):
    project.write({"lib.py": "import torch\ntorch.backends.cudnn.benchmark = 1 < 2\n"})
    done = project.run("torchguard", "check", "--format", "html", env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 1, done.stderr
    assert "lib.py:2" in done.stdout and "benchmark = 1 &lt; 2" in done.stdout


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    from tools.html_screenshot import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. The test fails on a script error, a policy violation or a request."""
    faults, file = [], tmp_path / "report.html"

    def show(report=None, **options):
        if report:
            file.write_text(render(report, "html"))
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda r: r.url == file.as_uri() or faults.append(r.url))
        page.goto(file.as_uri())
        return page

    yield show
    for context in browser.contexts:
        context.close()
    assert faults == []


def shown(page):
    return [int(text[9:-1]) for text in page.locator("article > p").all_inner_texts()]


def test_filters_combine_over_findings_not_yet_shown(show):
    page = show(many(300))
    assert (len(shown(page)), shown(page)[0]) == (PAGE, 299)
    page.select_option("#rule", "partial-seed")
    page.select_option("#file", label="file1.py (100)")
    page.select_option("#rank", "1")
    assert shown(page) == [n for n in range(300) if n % 2 and n % 3 == 1 and n % 5 < 2]
    page.fill("#text", "MESSAGE <295>")
    assert shown(page) == [295]
    page.fill("#text", "article")
    assert page.inner_text("#status") == "No finding matches these filters"
    page.click("#clear")
    assert page.inner_text("#status") == f"Showing {PAGE} of 300"


def test_the_keyboard_is_enough(show):
    page = show(many(60))
    page.keyboard.press("/")
    page.keyboard.type("<7>")
    assert shown(page) == [7]
    for key in ["Tab"] * 6 + ["Enter"]:
        page.keyboard.press(key)
    assert page.locator(".stack li").is_visible()
    for key in ["Shift+Tab", "Enter"]:
        page.keyboard.press(key)
    assert page.get_by_text("torchguard explain partial-seed").is_visible()
    page.press("#clear", "Enter")
    page.press("#more", "Enter")
    assert len(shown(page)) == 60
    assert page.locator("article").nth(PAGE).evaluate("a => a === document.activeElement")


def test_awkward_text_stays_text_in_a_browser(show):
    page = show(with_text_everywhere(AWKWARD))
    page.fill("#text", escaped(AWKWARD))
    page.select_option("#rule", index=1)
    page.click("#more")
    assert page.locator("article > p").all_text_contents() == [escaped(AWKWARD)] * (PAGE + 1)
    assert page.locator("#x").count() == 0


def test_without_scripts_every_finding_is_shown(show):
    page = show(many(60), java_script_enabled=False)
    assert sorted(shown(page)) == list(range(60))
    assert not page.is_visible("#filters")


def test_the_theme_follows_the_system_until_it_is_chosen(show):
    page = show(many(1), color_scheme="dark")
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    assert page.evaluate(red) < 50
    page.click("#theme")
    assert page.evaluate(red) > 200
    page.reload()
    assert page.evaluate(red) > 200


def test_printing_shows_more_than_the_first_page(show):
    page = show(many(60))
    page.evaluate(
        "addEventListener('beforeprint', () => window.printed = list.children.length), null"
    )
    page.pdf()
    assert (page.evaluate("printed"), len(shown(page))) == (60, PAGE)


def test_a_narrow_window_needs_no_sideways_scrolling(show):
    page = show(with_text_everywhere("long" * 60), viewport={"width": 340, "height": 600})
    page.click(".lane summary")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_rank_is_found_among_many_and_its_seed_is_exact(show):
    def timeline(rank):
        seed = 2**64 - 1 if rank == 700 else rank
        change = TimedChange(
            0, "all", None, seed, "api", Place("a.py", 1 + (rank == 700)), is_seed=True
        )
        return Timeline("node", rank, rank, 0, 1, True, (change,))

    ranks = tuple(range(1024))
    page = show(Report((), replace(RUN, ranks=ranks, timelines=tuple(map(timeline, ranks)))))
    assert page.locator(".chart b").all_inner_texts() == ["Ranks 0-699, 701-1023", "Rank 700"]
    page.select_option("#chart-rank", "700")
    assert page.locator(".lane:visible").all_inner_texts()[0].split()[1] == str(2**64 - 1)


def test_a_real_leak_runs_to_the_end_and_a_real_scope_does_not(show, tmp_path):
    from tools.html_screenshot import PROGRAM, report_of

    report_of(PROGRAM, tmp_path)
    page = show()
    leak = page.locator(".lane", has=page.locator("rect.leak"))
    assert leak.locator("summary > code").all_inner_texts() == ["float32_matmul_precision"]
    track, bar = (leak.locator(part).bounding_box() for part in ("line", "rect"))
    assert bar["x"] + bar["width"] == pytest.approx(track["x"] + track["width"], abs=2)
    scopes = [scope.bounding_box() for scope in page.locator(".lane rect.scope").all()]
    assert len(scopes) == 2
    assert all(box["x"] + box["width"] < track["x"] + track["width"] - 2 for box in scopes)


def test_the_rank_filter_reaches_charts_that_are_folded_away(show):
    changes = [
        TimedChange(0, "cudnn_benchmark", False, True, "api", Place("a.py", n)) for n in range(30)
    ]
    timelines = tuple(
        Timeline("node", n, n, 0, 1, True, (change,)) for n, change in enumerate(changes)
    )
    page = show(Report((), replace(RUN, ranks=tuple(range(31)), timelines=timelines)))
    assert page.locator(".chart:visible").count() == 10
    page.select_option("#chart-rank", "29")
    assert page.locator(".chart:visible b").all_inner_texts() == ["Rank 29"]
    page.select_option("#chart-rank", "30")
    assert "changed no flag" in page.inner_text("#no-chart")


def test_a_clean_page_says_what_it_covers(show):
    page = show(Report((), files=2, checked=("a.py", "b.py"), rules={"partial-seed": 2}))
    for summary in page.locator("#coverage summary").all():
        summary.press("Enter")
    assert page.locator("#coverage li").all_inner_texts() == ["a.py", "b.py"]
    assert page.locator("#coverage .rule > code").all_inner_texts() == ["partial-seed"]
    run = replace(RUN, launch=Launch(0, "id", ("a.py",), "warn"), succeeded=True)
    assert "finished with status 0" in show(Report((), run)).inner_text("#coverage")


def test_after_back_the_list_agrees_with_the_filters(show):
    page = show(many(20))
    for leave in (lambda: page.goto("about:blank"), lambda: page.click("nav a")):
        page.select_option("#rule", "partial-seed")
        leave()
        page.go_back()
        page.wait_for_timeout(100)  # The browser restores controls when it likes.
        assert len(shown(page)) == (10 if page.input_value("#rule") else 20)


def test_a_search_skips_stacks_and_is_counted_beside_the_filters(show):
    page = show(many(60))
    filters, status = (page.locator(name).bounding_box() for name in ("#filters", "#status"))
    assert 0 <= status["y"] - filters["y"] - filters["height"] < 20
    page.fill("#text", "m.py")
    assert shown(page) == []


def test_a_fix_is_code_and_what_torch_raised_is_not_called_blocked(show):
    fix = 'Use "with torchguard.flags(a=False):"'
    finding = Finding("frozen-flag", "It raises", "a.py", 1, fix, occurrence=Occurrence(True))
    page = show(Report((finding,), RUN))
    assert page.inner_text("dd code") == "with torchguard.flags(a=False):"
    for text in (page.inner_text(".lead"), render(Report((finding,), RUN), "text")):
        assert "1 raised by torch, 0 blocked" in text


def test_on_a_phone_the_settings_keep_their_headings(show):
    page = show(with_text_everywhere("plain"), viewport=PHONE)
    assert list(map(label_of, page.locator("#state td").all()[:2])) == ["Value", "How and where"]


def test_the_timeline_is_to_scale(show):
    changes = tuple(
        TimedChange(time, "all", None, 1, "api", Place("a.py", time), is_seed=True)
        for time in (10, 20, 100)
    )
    page = show(
        Report((), replace(RUN, timelines=(Timeline("h", 1, None, 0, 110, True, changes),)))
    )
    a, b, c = sorted(dot.bounding_box()["x"] for dot in page.locator(".lane circle").all())
    assert (c - b) / (b - a) == pytest.approx(8, abs=0.1)

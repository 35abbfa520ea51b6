"""From a Report to text."""

import json
import re
import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st

from torchguard.model.findings import Finding, Occurrence, Place
from torchguard.report.formats import render
from torchguard.report.result import Report

COLOUR = re.compile(r"\x1b\[[\d;]*m")


def test_text_puts_blocked_first_with_source_fix_and_spread():
    stack = (
        Place("/app/train.py", 9, "main"),
        Place("<frozen importlib._bootstrap>", 1, "_load"),
        Place("/app/z.py", 4, "fast"),
    )
    warned = Finding("partial-seed", "Unseeded", "/app/a.py", 1, occurrence=Occurrence(False))
    blocked = Finding(
        "unscoped-flag", "It leaks", "/app/z.py", 4, "Use a scope", "    flag = True\n",
        (Place("/app/b.py", 2, "pinned here"),),
        Occurrence(True, 1200, (0, 1, 2, 5), (3,), "test_fast", stack),
    )  # fmt: skip
    assert render(Report((warned, blocked)), "text").splitlines() == [
        "/app/z.py:4: blocked: It leaks  [unscoped-flag]",
        "      4 | flag = True",
        "  fix:  Use a scope",
        "  note: /app/b.py:2: pinned here",
        "  from: /app/train.py:9 in main",
        "  seen: 1,200 times; ranks 0-2, 5; worker 3; in test_fast",
        "",
        "/app/a.py:1: warning: Unseeded  [partial-seed]",
        "",
        "2 findings. For a rule's reasons: torchguard explain unscoped-flag",
    ]


def test_findings_without_a_run():
    report = Report((Finding("partial-seed", "Unseeded", "/app/a.py", 1),))
    assert render(report, "text").startswith("/app/a.py:1: error: Unseeded")
    assert json.loads(render(Report(()), "json")) == {"version": 1, "findings": []}


def test_markup_and_escapes_stay_text():
    finding = Finding("partial-seed", "[/red] :smile: \x1b[2J", "/caf\udce9\n.py", 1, "", "x[b]\\")
    text = COLOUR.sub("", render(Report((finding,)), "text", colour=True))
    assert "/caf\\udce9\\n.py:1: error: [/red] :smile: \\x1b[2J" in text
    assert "| x[b]\\\n" in text


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.sampled_from("[]/\\b: \t\r\n\x1b\x9b\x07\u202e\udc80é") | st.characters()))
def test_any_text_is_harmless_on_a_terminal_and_exact_in_json(words):
    seen = Occurrence(True, test=words, stack=(Place(words, 2, words),))
    report = Report((Finding(words, words, words, 1, words, words, seen.stack, seen),))
    plain = render(report, "text")
    assert not {unicodedata.category(c) for c in plain.replace("\n", "")} & {"Cc", "Cs"}
    coloured = render(report, "text", colour=True)
    assert coloured != plain
    assert COLOUR.sub("", coloured) == plain
    assert json.loads(render(report, "json"))["findings"][0]["message"] == words

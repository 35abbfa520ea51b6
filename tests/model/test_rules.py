import pickle

import pytest

from tools.generate import ROOT, generated
from torchguard.model.rules.explanations import MARK, explanations
from torchguard.model.rules.registry import RULES
from torchguard.model.rules.violation import Violation


def test_each_rule_has_an_explanation_and_no_other_does():
    assert list(explanations()) == list(RULES)
    assert all(rule.static or rule.runtime for rule in RULES.values())


@pytest.mark.parametrize("rule", RULES)
def test_only_the_bad_example_has_marks(rule):
    text = explanations()[rule]
    assert MARK in "".join(text.bad.values())
    assert MARK not in "".join(text.good.values())


@pytest.mark.parametrize("rule", RULES)
def test_a_violation_keeps_its_rule_when_pickled_or_rebuilt_from_its_text(rule):
    assert pickle.loads(pickle.dumps(Violation("No", rule))).rule == rule
    assert Violation(f"Caught in a worker:\nNo  [{rule}]").rule == rule


def test_generated_files_are_fresh():
    files = generated()
    stale = [p for p, text in files.items() if not p.exists() or p.read_text("utf-8") != text]
    assert not stale, "run: make generate"
    assert set((ROOT / "docs/rules").iterdir()) <= files.keys()

"""What a check declares is all that the engine needs to run it."""

import pytest

from tests.check.engine import run
from tests.support.mypy_runs import read_cases
from torchguard.analysis import checks
from torchguard.check import outlines
from torchguard.model.rules.explanations import explanations


def examples():
    return {
        f"examples/{rule}/{kind}/{name}": text.encode()
        for rule, explanation in explanations().items()
        for kind in ("bad", "good")
        for name, text in getattr(explanation, kind).items()
    }


@pytest.mark.parametrize("strict", [False, True])
def test_a_filtered_walk_finds_what_a_whole_one_does(project, monkeypatch, strict):
    files = read_cases() | examples()
    assert sum(not checks.needs_function_bodies(text.decode()) for text in files.values()) > 20
    filtered = run(project.write(files), use_cache=False, strict=strict)
    monkeypatch.setattr(outlines, "needs_function_bodies", lambda source: True)
    assert filtered == run(project, use_cache=False, strict=strict)
    assert {finding.rule for finding in filtered.findings} >= checks.CHECKS.keys()


def test_a_static_rule_without_a_file_is_an_error(project):
    code = (
        "from dataclasses import replace; from torchguard.model.rules.registry import RULES;"
        "RULES['new-rule'] = replace(RULES['frozen-flag'], id='new-rule');"
        "import torchguard.analysis.checks"
    )
    error = project.run("python", "-c", code).stderr
    assert "No module named 'torchguard.analysis.checks.new_rule'" in error


def test_a_rule_gives_way_only_to_checks():
    higher = {rule for needs in checks.NEEDS.values() for rule in needs.outranked_by}
    assert higher and higher <= checks.CHECKS.keys()

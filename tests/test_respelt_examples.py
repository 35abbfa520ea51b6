"""No name, line break or comment changes the findings of a rule's examples, on any surface."""

import ast
import json
import os
import random

import pytest

from tests.conftest import Project
from tests.support.installed_torch import HAS_FP32_PRECISION
from tests.support.mypy_runs import FAST, findings, mypy
from tests.support.programs import WARN, settings
from tests.support.respelling import respelt, statement_at
from tests.test_rule_examples import STRICT, surfaces
from torchguard.model.rules.explanations import MARK, explanation
from torchguard.model.rules.registry import RULES

STATIC_SEEDS = range(4)
KINDS = ("bad", "good")
NEED_PROCESSES = {"spawn-resets-flags", "rank-split"}
"""Their examples take seconds each."""


class Example:
    def __init__(self, rule, kind, seed):
        self.rule, self.folder = rule, f"{rule.replace('-', '_')}_{kind}_{seed}"
        dice = random.Random(self.folder)
        self.original = getattr(explanation(rule), kind)
        self.files = {
            name: respelt(source.replace(f"  {MARK}", ""), dice)
            for name, source in self.original.items()
        }

    def check(self, found):
        """`found`: paths, lines and rules. They must be those of the marked statements."""
        marked = {
            (name, statement_at(source, number), self.rule)
            for name, source in self.original.items()
            for number, line in enumerate(source.splitlines(), 1)
            if MARK in line
        }
        named = [(os.path.basename(path), line, rule) for path, line, rule in found]
        reported = {(n, statement_at(self.files[n], line), rule) for n, line, rule in named}
        assert reported == marked, "\n".join([self.folder, *self.files.values()])


def on(surface):
    return [rule.id for rule in RULES.values() if surface in surfaces(rule)]


def test_respelling_changes_names_lines_and_comments_but_no_statement():
    example = Example("late-seed", "bad", 0)
    [before], [after] = example.original.values(), example.files.values()
    kinds = [[type(node) for node in ast.walk(ast.parse(text))] for text in (before, after)]
    assert kinds[0] == kinds[1]
    assert "model" not in after and "(\n" in after and after.count("#") > 3


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    """One run of each tool reads all the examples."""
    project = Project(tmp_path_factory.mktemp("respelt").resolve())
    examples = [Example(r, kind, n) for r in on("check") for kind in KINDS for n in STATIC_SEEDS]
    for example in examples:
        files = {"__init__.py": "", **example.files}
        files |= {"pyproject.toml": STRICT} if RULES[example.rule].static == "strict" else {}
        project.write({f"{example.folder}/{name}": text for name, text in files.items()})
    checked = json.loads(project.run("torchguard", "check", ".", "--format", "json").stdout)
    return examples, {
        "check": {(each["path"], each["line"], each["rule"]) for each in checked["findings"]},
        "mypy": findings(mypy(project, "--plugin", "torchguard", *FAST, ".")),
    }


@pytest.mark.parametrize(("surface", "rule"), [(s, r) for s in ("check", "mypy") for r in on(s)])
def test_static_findings(static, surface, rule):
    examples, found = static
    for example in (example for example in examples if example.rule == rule):
        example.check(f for f in found[surface] if f[0].startswith(f"{example.folder}/"))


@pytest.mark.parametrize(
    ("rule", "kind"),
    [(r, k) for r in on("guard") for k in KINDS if k == "bad" or explanation(r).caller],
)
def test_the_guards_findings(request, rule, kind):
    if rule == "tf32-api-mix" and not HAS_FP32_PRECISION:
        pytest.skip("this torch has no fp32_precision")
    example, text = Example(rule, kind, 0), explanation(rule)
    if text.caller:
        main = f"import torchguard.enforce\n{text.caller}\n"
        outcome = request.getfixturevalue("forked")(main, example.files, WARN)
        assert outcome.status == (rule == "frozen-flag" and kind == "bad"), outcome.stderr
    elif rule in NEED_PROCESSES:
        [name] = example.files
        ranks = (f"WORLD_SIZE={text.ranks} RANK={n} python {name}" for n in range(text.ranks))
        program = " && ".join(ranks) if text.ranks > 1 else f"python {name}"
        command = ("torchguard", "run", "--", "sh", "-c", program)
        request.getfixturevalue("preloaded")
        outcome = request.getfixturevalue("fresh")("", example.files, command=command)
    else:
        # As under `torchguard run`, the script may set switches.
        [name] = example.files
        main = f"import runpy, torchguard.enforce\nrunpy.run_path({name!r}, run_name='__main__')"
        files = example.files | settings('ignore = ["unscoped-flag"]')
        outcome = request.getfixturevalue("forked")(main, files, WARN)
        assert outcome.status == (rule == "tf32-api-mix" and kind == "bad"), outcome.stderr
    example.check((each.path, each.line, each.rule) for each in outcome.findings)


@pytest.mark.parametrize("rule", on("pytest"))
def test_findings_under_pytest(forked, rule):
    """They stand at the test's ``def``."""
    examples = {kind: [Example(rule, kind, seed) for seed in range(3)] for kind in KINDS}
    files = {
        f"test_{example.folder}.py": source
        for example in (*examples["bad"], *examples["good"])
        for source in example.files.values()
    }
    main = "import sys, pytest\nsys.exit(pytest.main(['--torchguard', '-p', 'no:randomly']))"
    found = [(os.path.basename(each.path), each.rule) for each in forked(main, files).findings]
    assert sorted(found) == [(f"test_{example.folder}.py", rule) for example in examples["bad"]]

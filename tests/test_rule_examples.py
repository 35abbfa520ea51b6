"""On each surface that a rule declares, exactly the marked lines of its examples are reported."""

import json
import re

import pytest

from tests.conftest import Project
from tests.support.installed_torch import HAS_FP32_PRECISION
from tests.support.mypy_runs import FAST, findings, mypy
from tests.support.programs import WARN
from torchguard.model.rules.explanations import MARK, explanation
from torchguard.model.rules.registry import RULES

STRICT = "[tool.torchguard]\nstrict = true"
ONLY_UNDER_CHECK = {"unused-ignore"}
"""mypy has its own warning for that."""


def surfaces(rule):
    if rule.static:
        yield "check"
    if rule.static and rule.id not in ONLY_UNDER_CHECK:
        yield "mypy"
    if rule.runtime:
        yield "pytest" if rule.runtime == "pytest" else "guard"


def package(rule, kind):
    """Packages keep the modules of one name apart within one run."""
    return f"{rule.replace('-', '_')}_{kind}/"


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("examples").resolve())
    for rule in (rule for rule in RULES.values() if rule.static):
        for kind in ("bad", "good"):
            files = {"__init__.py": "", **getattr(explanation(rule.id), kind)}
            files |= {"pyproject.toml": STRICT} if rule.static == "strict" else {}
            project.write({package(rule.id, kind) + name: text for name, text in files.items()})
    return project


@pytest.fixture(scope="module")
def under_mypy(examples):
    return findings(mypy(examples, "--plugin", "torchguard", *FAST, "."))


@pytest.fixture(scope="module")
def under_check(examples):
    found = json.loads(examples.run("torchguard", "check", ".", "--format", "json").stdout)
    return {(each["path"], each["line"], each["rule"]) for each in found["findings"]}


def run_guarded(request, rule, kind):
    text = explanation(rule)
    # torch itself refuses this write, so the guard's mode has no say.
    refused = rule == "frozen-flag"
    mark = f"# {'blocked' if refused else 'warned'}: {rule}"
    files = {name: source.replace(MARK, mark) for name, source in getattr(text, kind).items()}
    if text.caller:
        main = f"import torchguard.enforce\n{text.caller}\n"
        request.getfixturevalue("forked")(main, files, WARN).check(refused and kind == "bad")
        return
    [source] = files.values()
    ranks = (f"WORLD_SIZE={text.ranks} RANK={rank} python main.py" for rank in range(text.ranks))
    program = " && ".join(ranks) if text.ranks > 1 else "python main.py"
    command = ("torchguard", "run", "--", "sh", "-c", program)
    request.getfixturevalue("preloaded")
    request.getfixturevalue("fresh")(source, command=command).check(status=kind == "bad")


def run_under_pytest(forked, rule, kind):
    """No hook sees the marked line, so the finding stands at its test's ``def``."""
    mark = f"  # warned: {rule}"
    files = {
        name: re.sub(rf"(?m)^(def .*)(?=(\n .*)*{MARK})", rf"\1{mark}", source)
        for name, source in getattr(explanation(rule), kind).items()
    }
    main = "import sys, pytest\nsys.exit(pytest.main(['--torchguard', '-p', 'no:randomly']))"
    assert bool(forked(main, files).check().findings) == (kind == "bad")


@pytest.mark.parametrize("kind", ["bad", "good"])
@pytest.mark.parametrize(
    ("rule", "surface"), [(rule.id, s) for rule in RULES.values() for s in surfaces(rule)]
)
def test_exactly_the_marked_lines_are_reported(request, rule, surface, kind):
    if surface == "guard":
        if rule == "tf32-api-mix" and not HAS_FP32_PRECISION:
            pytest.skip("this torch has no fp32_precision")
        run_guarded(request, rule, kind)
        return
    if surface == "pytest":
        run_under_pytest(request.getfixturevalue("forked"), rule, kind)
        return
    folder = package(rule, kind)
    marked = {
        (folder + name, number, rule)
        for name, source in getattr(explanation(rule), kind).items()
        for number, line in enumerate(source.splitlines(), 1)
        if MARK in line
    }
    found = request.getfixturevalue(f"under_{surface}")
    assert {finding for finding in found if finding[0].startswith(folder)} == marked

"""Every case in cases/ and every scope idiom, in one run of mypy without torch."""

import re

import pytest

from tests.conftest import Project
from tests.support.mypy_runs import CONFIG, FAST, expected, findings, mypy, read_cases
from tests.support.scope_idioms import IDIOMS, ONLY_THE_GUARD_KNOWS
from tests.support.warm_cache import sharing_torch
from torchguard.analysis.checks import CHECKS
from torchguard.model.rules.registry import RULES

FILES = read_cases() | {
    f"idioms/{name}.py": re.sub(
        r"# unscoped$", "# expect: unscoped-flag", text, flags=re.M
    ).encode()
    for name, text in {"__init__": "", **IDIOMS}.items()
    if name not in ONLY_THE_GUARD_KNOWS
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("cases").resolve()).write(FILES | CONFIG)


@pytest.fixture(scope="module")
def output(cases):
    return mypy(cases, *FAST, "--strict", "--warn-unreachable", ".")


@pytest.fixture(scope="module")
def reported(output):
    return findings(output)


@pytest.mark.parametrize("name", [name for name, text in FILES.items() if b"import" in text])
def test_findings(reported, name):
    assert {found for found in reported if found[0] == name} == expected({name: FILES[name]})


def test_every_static_rule_has_a_check_and_a_case():
    static = {rule.id for rule in RULES.values() if rule.static} - {"unused-ignore"}
    assert static == CHECKS.keys() == {rule for _, _, rule in expected(FILES)}


def test_a_freeze_is_reported_with_its_chain(output):
    assert (
        "ice/c.py:5: note: ice/c.py:4: flags are frozen by this line, which imports ice.b,"
        " which imports ice.a, which imports torch.testing._internal.common_utils\n"
    ) in output
    assert 'ice/c.py:5: note: Use "with torchguard.flags(cudnn_benchmark=True):"\n' in output


def test_the_enforced_entry_point_is_given_the_line_to_write(output):
    assert "enforced.py:5: note: Write torchguard.set_flags(cudnn_benchmark=True)\n" in output


def test_a_return_that_skips_the_restore_is_named(output):
    lines = FILES["last/returns.py"].decode().splitlines()
    marked = [str(number) for number, line in enumerate(lines, 1) if line.endswith("# skips")]
    assert re.findall(r"note: last/returns.py:(\d+): this return skips", output) == marked != []


def test_a_constructor_is_told_to_move_a_setting_that_acts_later(output):
    lines = FILES["last/built.py"].decode().splitlines()
    marked = [str(number) for number, line in enumerate(lines, 1) if "# move" in line]
    assert re.findall(r"last/built.py:(\d+): note: Move this line", output) == marked != []


def test_mypys_own_errors_are_unchanged(cases, output):
    def own_errors(text):
        # Without the plugin, an ignore of one of its rules is unused.
        lines = (line for line in text.splitlines() if ": error: " in line and not findings(line))
        return sorted(
            line for line in lines if not re.match(r"names/silenced.*unused-ignore", line)
        )

    flags = ("--config-file=", "--cache-dir=plain", "--strict", "--warn-unreachable")
    plain = own_errors(mypy(cases, *FAST, *flags, "."))
    assert len(plain) > 100
    assert own_errors(output) == plain


def test_a_warm_cache_replays_the_findings(cases, output):
    assert findings(mypy(cases, *FAST, "--strict", "--warn-unreachable", ".")) == findings(output)


def test_the_findings_are_the_same_with_torch(cases, tmp_path_factory):
    with sharing_torch(cases.root / "with-torch", tmp_path_factory):
        assert findings(mypy(cases, "--cache-dir=with-torch", ".")) == expected(FILES)

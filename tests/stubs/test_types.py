"""What mypy accepts and rejects with the stubs installed."""

import re
from pathlib import Path

import pytest

from tests.support.installed_torch import has
from tests.support.mypy_runs import CONFIG, expected, findings, read_cases
from torchguard.model.pytorch.catalogue import SWITCHES, B
from torchguard.model.rules.registry import RULES

BACKEND_SWITCHES = [switch for switch in SWITCHES.values() if switch.spelling.startswith(f"{B}.")]
USAGE = {"usage.py": Path(__file__).with_name("usage.txt").read_bytes()}
PLUGIN_CASES = read_cases("frozen", "names", "scopes")


def write(switch, value):
    return (
        f"{switch.attribute} = {value!r}" if switch.attribute else f"{switch.spelling}({value!r})"
    )


def catalogue_writes(frozen):
    """Each value of each switch; then, unless frozen, values that torch refuses."""
    lines = ["import torch"]
    for switch in BACKEND_SWITCHES:
        mark = "  # expect: misc" if frozen and switch.freezable else ""
        lines += [write(switch, value) + mark for value in switch.choices or [3]]
        if not frozen and has(switch.name):  # Or a type that the stub takes from torch is Any.
            code = "assignment" if switch.attribute else "arg-type"
            wrong = [value for value in ("bf16", "high", 1, 0.5) if not switch.accepts(value)]
            lines += [f"{write(switch, value)}  # expect: {code}" for value in wrong]
    return {f"writes_{frozen}.py": "\n".join(lines).encode()}


def type_errors(output, files):
    errors = re.findall(r"^(.+?):(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    return {(p, int(line), code) for p, line, code in errors if p in files and code not in RULES}


@pytest.fixture(scope="module")
def output(stubbed):
    """The one run that reads all of torch."""
    files = USAGE | catalogue_writes(frozen=False) | PLUGIN_CASES
    return stubbed.write(files | CONFIG).check("mypy", "--check-untyped-defs", *files)


# One test, since each worker of a parallel run would repeat the slow fixture.
def test_with_all_of_torch_and_the_plugin(output):
    typed = USAGE | catalogue_writes(frozen=False)
    assert type_errors(output, typed) == expected(typed)
    assert {f for f in findings(output) if f[0] in PLUGIN_CASES} == expected(PLUGIN_CASES)
    assert not re.search(r"torch-stubs\S+ error:", output)


def test_exactly_the_freezable_switches_are_read_only_on_request(stubbed):
    files = catalogue_writes(frozen=True)
    output = stubbed.write(files).check(
        "mypy", "--config-file=backends-only.ini", "--always-true=TORCHGUARD_FROZEN", *files
    )
    assert type_errors(output, files) == expected(files)
    assert output.count("Cannot assign to final name") == len(expected(files))

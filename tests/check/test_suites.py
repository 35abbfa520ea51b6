"""Which files pytest collects together, and which writes their tests reach."""

import pytest

from tests.check.engine import FREEZE, found

SET = "torch.backends.cudnn.benchmark = True"
TEST = f"import torch\ndef test_it():\n    {SET}\n"
LIBRARY = f"""import torch
def plain(): {SET}  # plain
def outer(): plain()
def loop(): loop()
def asked(seed, exact=False):
    if exact and torch.cuda.is_available(): {SET}  # asked
def passing(on): asked(0, on)
def early(on):
    if not on: return
    {SET}  # early
def usual(on=True):
    if on: {SET}  # usual
def configured(config):
    if config.exact: {SET}  # configured
def other(n):
    if n > 3: {SET}  # other
class Runner:
    def __init__(self, tuned=False): self.tuned = tuned
    def go(self): {SET}  # go
    def __enter__(self):
        if self.tuned: {SET}  # enter
class Built:
    def __init__(self): {SET}  # built
class Heir(Built): ...
class Base:
    def setUp(self): {SET}  # base
TABLE = {{"a": plain}}
if __name__ == "__main__":
    plain()
"""
USES = {
    "pass": "",
    "lab.plain()": "plain",
    "renamed()": "plain",
    "lab.outer(); lab.loop()": "plain",
    "lab.TABLE['a']()": "plain",
    "thing.plain(); thing.go()": "",
    "mp.spawn(lab.plain)": "",
    "lab.asked(1); lab.asked(1, False); lab.asked(1, thing); lab.passing(0)": "",
    "lab.asked(1, exact=True)": "asked",
    "on = True; lab.passing(on)": "asked",
    "lab.early(False); lab.usual(on=False)": "",
    "lab.early(flag); lab.usual()": "early usual",
    "lab.configured(Config(exact=False))": "",
    "lab.configured(Config(exact=True))": "configured",
    "lab.other(0)": "other",
    "lab.Runner()": "",
    "lab.Built.Config(); isinstance(thing, lab.Heir)": "",
    "lab.Heir()": "built",
    "lab.Runner(True).go()": "go enter",
    "pass\nclass TestMore(lab.Base): ...": "base",
    "pass\ndef unused(): lab.plain()": "",
    "pass\ndef pytest_configure(): lab.plain()": "",
}
HEADER = """import lab
from lab import plain as renamed
@pytest.mark.parametrize("thing, flag", [(0, False), (0, True)])
def test_it(thing, flag):
    """


def frozen(project):
    return {(path, line) for path, line, rule in found(project) if rule == "frozen-flag"}


def test_only_what_the_tests_reach_as_they_are_edited(project):
    project.write({"lab/__init__.py": "from .core import *\n", "lab/core.py": LIBRARY})
    project.write({"tests/test_z.py": FREEZE})
    lines = LIBRARY.split("\n")
    for use, expected in USES.items():
        project.write({"tests/test_a.py": f"{HEADER}{use}\n"})
        marks = {lines[line - 1].rpartition("# ")[2] for _, line in frozen(project)}
        assert marks == set(expected.split()), use


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("pyproject.toml", '[tool.pytest.ini_options]\ntestpaths = ["{}"]\n'),
        ("pyproject.toml", '[tool.pytest]\ntestpaths = ["{}"]\n'),
        ("pytest.ini", "[pytest]\ntestpaths = {}\n"),
        ("tox.ini", "[pytest]\ntestpaths =\n    gone\n    {}\n"),
        ("setup.cfg", "[tool:pytest]\ntestpaths = {}\n"),
    ],
)
def test_testpaths_as_they_are_edited(project, name, template):
    tests = {"tests/test_a.py", "tests/deep/test_b.py", "extra/test_c.py"}
    project.write(dict.fromkeys(tests, TEST) | {"tests/test_z.py": FREEZE, "setup.py": ""})
    assert {path for path, _ in frozen(project)} == tests
    for value, spared in {
        "./tests/": {"extra/test_c.py"},
        "missing": set(),
        "**/deep": {"extra/test_c.py", "tests/deep/test_b.py"},
        ".": set(),
    }.items():
        project.write({name: template.format(value)})
        assert {path for path, _ in frozen(project)} == tests - spared, value


def test_a_conftest_freezes_every_suite_below_it(project):
    files = {"pytest.ini": "[pytest]\ntestpaths = tests\n", "conftest.py": FREEZE, "tox.ini": "["}
    project.write(files | {"tests/test_a.py": TEST, "extra/test_c.py": TEST})
    assert frozen(project) == {("tests/test_a.py", 3), ("extra/test_c.py", 3)}


def test_a_true_value_counts_only_in_a_file_that_reaches_the_write(project):
    project.write({"lab.py": LIBRARY, "tests/test_z.py": FREEZE})
    project.write({"tests/test_a.py": "import lab\ndef test_it(c): lab.configured(c)\n"})
    project.write({"tests/test_b.py": "def test_it(): Config(exact=True)\n"})
    assert frozen(project) == set()
    project.write({"tests/test_b.py": "import lab\ndef test_it(): lab.configured(C(exact=1))\n"})
    assert {path for path, _ in frozen(project)} == {"lab.py"}

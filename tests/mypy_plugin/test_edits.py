"""After any edit, a warm cache and the daemon give the findings of a cold run."""

import os
import random
import shutil
import time

import pytest

from tests.check import engine
from tests.support.mypy_runs import CONFIG, FAST, findings, mypy

USER = """\
from dataclasses import dataclass
import torch
from pkg.near import DEFAULT, backend, keep, prepare

@dataclass
class Options:
    layout: object = DEFAULT

def aliased():
    backend.enabled = False

def scoped():
    with keep():
        torch.set_default_dtype(torch.float64)

def delegating(value):
    prepare(value)
    torch.use_deterministic_algorithms(True)

if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
"""

# No choice changes the types that pkg.near offers, so mypy has no reason of its own to recheck.
FAR = """\
import contextlib, dataclasses, torch
import pkg.ring

@dataclasses.dataclass({eq})
class Layout: ...

DEFAULT: object = Layout()
backend = {backend}

@contextlib.contextmanager
def keep():
    yield
    {restore}

def prepare(value):
    {seed}
"""

CHOICES = {
    "eq": ["", "eq=False"],
    "backend": ["torch.backends.cudnn", "torch.nn"],
    "restore": ["pass", "torch.set_default_dtype(torch.float32)"],
    "seed": ["pass", "torch.manual_seed(value)"],
    "deep": ["", "import torch.testing._internal.common_utils", "import torchguard.enforce"],
    "ring": ["import pkg.deep", "import pkg.middle, pkg.deep"],
}


def files(state):
    return {
        "user.py": USER,
        "pkg/__init__.py": "",
        "pkg/near.py": "from pkg.middle import DEFAULT, backend, keep, prepare",
        "pkg/middle.py": "from pkg.far import DEFAULT, backend, keep, prepare",
        "pkg/far.py": FAR.format(**state),
        "pkg/ring.py": state["ring"],
        "pkg/deep.py": state["deep"],
    }


def edit_script(seed):
    """Makes every choice twice over, in a random order."""
    state = {key: options[0] for key, options in CHOICES.items()}
    yield files(state)
    keys = [key for key, options in CHOICES.items() for _ in options]
    random.Random(seed).shuffle(keys)
    for key in keys:
        options = CHOICES[key]
        state[key] = options[(options.index(state[key]) + 1) % len(options)]
        yield files(state)


def save(project, new, step):
    """mypy trusts a file whose size and time, in whole seconds, are unchanged."""
    for name, text in new.items():
        path = project.root / name
        if not path.exists() or path.read_text() != text:
            project.write({name: text})
            os.utime(path, (time.time() + 2 * step,) * 2)


@pytest.fixture
def daemon(project):
    project.write(CONFIG)
    mypy(project, "start", "--", *FAST, tool="mypy.dmypy")
    yield lambda: findings(mypy(project, "check", "user.py", "pkg", tool="mypy.dmypy"))
    project.run("python", "-m", "mypy.dmypy", "kill")


def test_edits_to_other_modules(project, daemon):
    # The cold runs share nothing but the standard library's cache.
    mypy(project, *FAST, "--cache-dir=stdlib", "-c", "import contextlib, dataclasses")
    answers = set()
    for step, new in enumerate(edit_script(seed=1)):
        save(project, new, step)
        shutil.copytree(project.root / "stdlib", project.root / f"cold{step}")
        cold = findings(mypy(project, *FAST, f"--cache-dir=cold{step}", "user.py", "pkg"))
        assert findings(mypy(project, *FAST, "user.py", "pkg")) == cold, step
        assert daemon() == cold, step
        answers.add(frozenset(cold))
    always, ever = frozenset.intersection(*answers), frozenset.union(*answers)
    assert {line for _, line, _ in ever - always} == {7, 10, 14, 18, 21}


def test_edits_to_the_configuration(project):
    project.write(CONFIG | {"lib.py": "import torch\ntorch.manual_seed(0)"})
    for settings, count in [("", 1), ('owners = ["lib"]', 0), ("", 1), ('exclude = ["*.py"]', 0)]:
        project.write({"pyproject.toml": f"[tool.torchguard]\n{settings}"})
        assert len(findings(mypy(project, *FAST, "lib.py"))) == count, settings


def test_parallel_workers(project):
    if "--num-workers" not in mypy(project, "--help"):
        pytest.skip("this mypy has no parallel mode")
    state = {key: options[0] for key, options in CHOICES.items()} | {"ring": CHOICES["ring"][1]}
    for step, (deep, frozen) in enumerate([("", False), (CHOICES["deep"][1], True), ("", False)]):
        save(project, CONFIG | files(state | {"deep": deep}), step)
        found = findings(mypy(project, *FAST, "-n", "2", "user.py", "pkg"))
        assert ("user.py", 7, "dataclass-default") in found
        assert (("user.py", 21, "frozen-flag") in found) == frozen


FREEZE = "import torch\ntorch.backends.disable_global_flags()"
WRITE = "import torch\ndef f():\n    torch.backends.cudnn.benchmark = True"


def test_the_daemon_follows_what_it_does_not_watch(project, daemon):
    steps = [
        ({"user.py": "", "pkg/__init__.py": "", "pkg/ice.py": "", "pkg/a.py": WRITE}, "unscoped"),
        ({"pyproject.toml": '[tool.torchguard]\nowners = ["pkg.a"]'}, None),
        ({"pkg/__init__.py": FREEZE}, "frozen"),
        ({"pkg/__init__.py": "from . import ice"}, None),
        ({"pkg/ice.py": FREEZE}, "frozen"),
        ({"pkg/ice.py": "", "pyproject.toml": ""}, "unscoped"),
    ]
    for step, (new, kind) in enumerate(steps):
        save(project, new, step)
        assert daemon() == ({("pkg/a.py", 3, f"{kind}-flag")} if kind else set()), step


def test_the_daemon_outlives_bad_settings_and_never_rechecks_with_old_ones(project, daemon):
    def refusal(*command):
        done = project.run("python", "-m", "mypy.dmypy", *command)
        assert done.returncode and "Traceback" not in done.stderr
        return done.stdout + done.stderr

    project.write({"user.py": WRITE, "pkg/__init__.py": ""})
    found = daemon()
    assert found == findings(mypy(project, "recheck", tool="mypy.dmypy")) != set()
    project.write({"pyproject.toml": "[tool.torchguard]\nstrikt = true"})
    assert 'use "dmypy check"' in refusal("recheck")
    assert 'did you mean "strict"' in refusal("check", "user.py", "pkg")
    project.write({"pyproject.toml": ""})
    assert daemon() == found
    project.write({"pkg/new/pyproject.toml": "[tool", "pkg/new/__init__.py": ""})
    assert "not valid TOML" in refusal("check", "user.py", "pkg")
    project.write({"pkg/new/pyproject.toml": ""})
    assert daemon() == found


def test_the_daemon_follows_deleted_and_new_files(project, daemon):
    project.write({"user.py": f"{WRITE}\nimport pkg.near", "pkg/__init__.py": ""})
    project.write({"pkg/near.py": "import pkg.ice"})
    for step in range(4):
        if frozen := step % 2 == 0:
            save(project, {"pkg/ice.py": FREEZE}, step)
        else:
            (project.root / "pkg/ice.py").unlink()
        assert daemon() == {("user.py", 3, "frozen-flag" if frozen else "unscoped-flag")}, step


def test_edits_to_a_stub(project, daemon):
    user = "import dataclasses, pkg.near\n@dataclasses.dataclass\nclass C:\n"
    project.write(
        {
            "user.py": user + "    x: object = pkg.near.make()",
            "pkg/__init__.py": "",
            "pkg/near.py": "from pkg.native import Box\ndef make():\n    return Box()",
            "pkg/native.pyi": "from pkg.base import Base\nclass Box(Base): ...",
        }
    )
    for step, body in enumerate(["...", "__hash__: None  # type: ignore", "..."]):
        save(project, {"pkg/base.pyi": f"class Base:\n    {body}"}, step)
        due = {("user.py", 4, "dataclass-default")} if step == 1 else set()
        assert daemon() == due, step
        assert findings(mypy(project, *FAST, "user.py", "pkg")) == due, step


def test_edits_to_what_a_package_launches(project, daemon):
    main = "import fire\nfrom pkg.table import TABLE\nfire.Fire(TABLE)"
    table = "from pkg.a import f\nTABLE = [{}]"
    steps = [
        ({"user.py": "", "pkg/__init__.py": "", "pkg/a.py": WRITE}, True),
        ({"pkg/__main__.py": main, "pkg/table.py": table.format("f")}, False),
        ({"pkg/table.py": table.format("")}, True),
        ({"pkg/__main__.py": "import typer, pkg.a\ntyper.run(pkg.a.f)"}, False),
        ({"pkg/__main__.py": "import typer, pkg.a\ntyper.run(pkg.a.f"}, None),
        ({"pkg/__main__.py": ""}, True),
    ]
    for step, (new, reported) in enumerate(steps):
        save(project, new, step)
        due = set() if reported is False else {("pkg/a.py", 3, "unscoped-flag")}
        # mypy is given one file, so none of the edited ones is in its build.
        assert findings(mypy(project, *FAST, "pkg/a.py")) == due, step
        assert reported is None or daemon() == due, step


def test_edits_to_a_conftest_that_mypy_was_not_given(project, daemon):
    resets = "import pytest, torch\n@pytest.fixture(autouse={})\ndef reset():\n    yield\n"
    resets += "    torch.backends.cudnn.benchmark = False"
    test = WRITE.replace("def f", "def test_f")
    project.write({"user.py": "", "pkg/__init__.py": "", "pkg/test_a.py": test})
    for step, autouse in enumerate([False, True, False]):
        save(project, {"conftest.py": resets.format(autouse)}, step)
        due = set() if autouse else {("pkg/test_a.py", 3, "unscoped-flag")}
        assert findings(mypy(project, *FAST, "pkg")) == daemon() == due, step
        assert engine.found(project, "pkg") == due, step

"""Files and settings as people really save them, good and bad."""

import pytest

from tests.support.mypy_runs import CONFIG, FAST, expected, findings, mypy, read_cases

SOURCE = """\
import torch
torch.manual_seed(0)  # é
torch.set_default_device("meta")  # torchguard: ignore[import-side-effect]
"""


def test_encodings_and_line_ends(project):
    files = {
        "bom.py": SOURCE.encode("utf-8-sig"),
        "crlf.py": SOURCE.replace("\n", "\r\n").encode(),
        "latin.py": f"# coding: latin-1\n{SOURCE}".encode("latin-1"),
        "script.py": f"#!/usr/bin/env python\n{SOURCE}".encode("utf-8-sig"),
    }
    found = findings(mypy(project.write(files | CONFIG), *FAST, "."))
    assert {place[:2] for place in found} == {("bom.py", 2), ("crlf.py", 2), ("latin.py", 3)}


def test_installed_code_is_not_checked_but_its_freeze_counts(project):
    project.write(
        CONFIG
        | {
            "site-packages/kit/__init__.py": "import torch\ntorch.manual_seed(0)\nimport kit.inner",
            "site-packages/kit/inner.py": "import torch\ntorch.backends.disable_global_flags()",
            "user.py": "import kit, torch\ntorch.backends.cudnn.benchmark = True",
        }
    )
    found = findings(mypy(project, *FAST, "user.py", "site-packages/kit"))
    assert found == {("user.py", 2, "frozen-flag")}


def test_scopes_in_silently_followed_modules_count(project):
    files = read_cases("scopes")
    output = mypy(project.write(files | CONFIG), *FAST, "--follow-imports=silent", "tidy/user.py")
    assert findings(output) == expected({"tidy/user.py": files["tidy/user.py"]}) != set()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [("[tool.torchguard]\nstrikt = true", 'did you mean "strict"'), ("[tool", "not valid TOML")],
)
def test_bad_settings_are_one_line(project, settings, cause):
    project.write(CONFIG | {"pyproject.toml": settings, "a.py": "x = 1"})
    done = project.run("python", "-m", "mypy", *FAST, "--no-error-summary", "a.py")
    [line] = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 2
    assert "pyproject.toml" in line and cause in line

"""Folders as people keep them, and the suite's freeze."""

import pytest

from tests.check.engine import FREEZE, HASHABLE, UNHASHABLE, WRITE, found, relative, run, user_of
from torchguard.model.errors import ToolError

SUITE = {
    "pyproject.toml": "",
    "pkg/__init__.py": "",
    "pkg/harness.py": WRITE,
    "pkg/untested.py": WRITE,
    "tests/base.py": "import os\n" + FREEZE,
    "tests/test_a.py": "import pkg.harness\nimport torch\ntorch.backends.cudnn.benchmark = True\n"
    "def test_it():\n    pkg.harness.f()\n",
    "tests/test_b.py": "import os\nimport sys\nimport base\n",
    "tests/test_c.py": "import torch\ntorch.backends.cudnn.benchmark = True\n",
    "other/pyproject.toml": "",
    "other/test_apart.py": WRITE,
}


def checked(project, *paths):
    return {relative(project, path) for path in run(project, *paths).checked}


@pytest.mark.parametrize(
    ("user", "imported", "home"),
    [
        ("a/train.py", "utils", "a/utils.py"),
        ("a/my run (1).v2.py", "utils", "a/utils.py"),
        ("a/train.py", "types", "a/types.py"),
        ("tests/test_it.py", "pkg.utils", "src/pkg/utils.py"),
        ("tools/run.py", "space.sub.utils", "space/sub/utils.py"),
        ("space/sub/user.py", ".utils", "space/sub/utils.py"),
        ("space/sub/user.py", "..utils", "space/utils.py"),
        ("src/pkg/user.old.py", ".utils", "src/pkg/utils.py"),
        ("src/pkg/data/user.py", "..utils", "src/pkg/utils.py"),
        ("src/pkg/scripts/run.py", "utils", "src/pkg/scripts/utils.py"),
        ("src/pkg.py", "utils", "src/utils.py"),
        ("v1.0 final/run.py", "utils", "v1.0 final/utils.py"),
        ("apps/run.py", "far", "libs/one/far/__init__.py"),
    ],
)
def test_an_import_means_the_right_file(project, user, imported, home):
    project.write({"src/pkg/__init__.py": "", "b/utils.py": HASHABLE, "utils.py": HASHABLE})
    project.write({"b/train.py": user_of("utils"), user: user_of(imported), home: UNHASHABLE})
    assert found(project) == found(project, user) == {(user, 5, "dataclass-default")}


@pytest.mark.parametrize("is_script", [True, False])
def test_only_a_script_in_a_package_imports_its_siblings_by_their_bare_names(project, is_script):
    guard = 'if __name__ == "__main__":\n    pass\n' * is_script
    for folder, utils in (("a", UNHASHABLE), ("b", HASHABLE)):
        project.write({f"{folder}/__init__.py": "", f"{folder}/utils.py": utils})
        project.write({f"{folder}/train.py": f"{user_of('utils')}\n{guard}"})
    assert found(project) == ({("a/train.py", 5, "dataclass-default")} if is_script else set())


def test_a_library_imports_the_sibling_of_the_script_that_runs(project):
    project.write({"lib/__init__.py": "from settings import Layout\n", "settings.py": HASHABLE})
    project.write({f"{folder}/run.py": user_of("lib") for folder in "abc"})
    project.write({"b/settings.py": UNHASHABLE})
    assert found(project) == {("b/run.py", 5, "dataclass-default")}


def test_a_library_offers_its_aliases_to_every_folder_of_scripts(project):
    project.write({"lib/__init__.py": "from torch import set_default_dtype as use\n"})
    project.write({f"{folder}/run.py": "import lib\nlib.use(lib.half)\n" for folder in "ab"})
    assert found(project) == {(f"{folder}/run.py", 2, "import-side-effect") for folder in "ab"}


def test_a_namespace_package_can_be_an_owner(project):
    config = '[tool.torchguard]\nowners = ["space.setup"]\n'
    project.write({"pyproject.toml": config, "src/space/setup_.py": WRITE})
    project.write({"src/space/setup/__init__.py": WRITE})
    assert found(project) == {("src/space/setup_.py", 4, "unscoped-flag")}


def test_what_is_passed_over(project):
    skipped = ["build/a.py", "sub/gen_a.py", "e/lib/a.py", "old/a.py", ".ipynb_checkpoints/a.py"]
    kept = {"sub/gen_kept.py", "env/a.py", "sub/old.py", "local.py"}
    project.write(dict.fromkeys([*skipped, *kept, "sub/local.py", "a.pyi"], ""))
    project.write(
        {
            ".gitignore": b"\xef\xbb\xbfbuild/\r\ngen_*\r\n!\r\n[z-a]\r\n",
            "sub/.gitignore": "!gen_kept.py\n/local.py\n",
            "e/pyvenv.cfg": "",
            "pyproject.toml": '[tool.torchguard]\nexclude = ["old/"]\n',
        }
    )
    (project.root / "sub/loop").symlink_to(project.root)
    assert checked(project) == kept
    assert checked(project, "build", "sub/gen_a.py", "old/a.py") == {"build/a.py", "sub/gen_a.py"}


def test_an_excluded_file_still_answers_imports(project):
    project.write({"pyproject.toml": '[tool.torchguard]\nexclude = ["vendor.py"]\n'})
    project.write({"vendor.py": UNHASHABLE + WRITE, "user.py": user_of("vendor")})
    assert found(project) == {("user.py", 5, "dataclass-default")}


def test_a_missing_path_and_bad_settings_are_errors(project):
    with pytest.raises(ToolError, match="nowhere: no such"):
        run(project, "nowhere")
    project.write({"a.py": "", "pyproject.toml": "[tool.torchguard]\nstrikt = true\n"})
    with pytest.raises(ToolError, match="strikt"):
        run(project)


def test_the_suite_shares_its_freeze(project):
    project.write(SUITE)
    whole = found(project)
    assert whole == {
        ("pkg/harness.py", 4, "frozen-flag"),
        ("pkg/untested.py", 4, "unscoped-flag"),
        ("tests/test_a.py", 3, "import-side-effect"),
        ("tests/test_c.py", 2, "frozen-flag"),
        ("other/test_apart.py", 4, "unscoped-flag"),
    }
    alone = [found(project, name, use_cache=False) for name in SUITE if name.endswith(".py")]
    assert set().union(*alone) == whole


def test_the_freezing_import_is_named(project):
    [finding] = run(project.write(SUITE), "pkg/harness.py").findings
    places = [(relative(project, place.path), place.line) for place in finding.related]
    assert places == [("tests/test_b.py", 3), ("tests/base.py", 2)]
    assert "imports base, which imports torch.testing._internal" in finding.related[0].message


@pytest.mark.parametrize(
    "change",
    [
        {"tests/test_b.py": ""},
        {"tests/test_b.py": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n import base\n"},
        {"pyproject.toml": '[tool.torchguard]\nexclude = ["test_b.py"]\n'},
    ],
)
def test_a_freeze_outside_the_suite_stays_there(project, change):
    assert "frozen-flag" not in {rule for _, _, rule in found(project.write(SUITE | change))}

"""The plugin under mypy's options, and beside another plugin."""

import pytest

from tests.support.mypy_runs import CONFIG, FAST, findings, mypy
from tests.support.warm_cache import warm_project

FREEZE = "import torch\ntorch.backends.disable_global_flags()\n"
WRITE = "import torch\ndef f() -> None:\n    torch.backends.cudnn.benchmark = True\n"


@pytest.fixture
def warm(project, tmp_path_factory):
    return warm_project(project, tmp_path_factory, CONFIG)


def own_lines(output):
    return [line for line in output.splitlines() if ": error: " in line and not findings(line)]


@pytest.mark.parametrize(
    ("mode", "rule"),
    [
        ("normal", "frozen-flag"),
        ("silent", "frozen-flag"),
        ("skip", "unscoped-flag"),
        ("error", "unscoped-flag"),
    ],
)
def test_follow_imports(warm, mode, rule):
    warm.write({"pkg/__init__.py": FREEZE, "pkg/a.py": WRITE, "b.py": WRITE + "import pkg"})
    arguments = (*FAST, f"--follow-imports={mode}", "pkg/a.py", "b.py")
    output = mypy(warm, *arguments)
    assert findings(output) == {("pkg/a.py", 3, rule), ("b.py", 3, rule)}
    assert findings(mypy(warm, *arguments)) == findings(output)
    plain = mypy(warm, "--config-file=", "--cache-dir=plain", *arguments)
    assert own_lines(output) == own_lines(plain)


def test_each_member_of_a_cycle_sees_its_freeze_from_any_start(warm):
    names = ["a", "b", "c"]
    ring = {f"{name}.py": f"{WRITE}import {names[i - 1]}\n" for i, name in enumerate(names)}
    for freezer in [*ring, None]:
        warm.write({name: text + FREEZE * (name == freezer) for name, text in ring.items()})
        rule = "frozen-flag" if freezer else "unscoped-flag"
        assert findings(mypy(warm, *FAST, "b.py")) == {(name, 3, rule) for name in ring}


def test_strict_options_find_nothing_in_what_the_plugin_adds(warm):
    warm.write(
        {
            "empty.py": "",
            "doc.py": '"""Text."""\nfrom __future__ import annotations\n',
            "leaves.py": "raise SystemExit\n",
            "ignored.py": "# type: ignore\n" + WRITE,
            "quiet.py": "# mypy: ignore-errors\n" + WRITE,
            "platform_only.py": 'import sys\nassert sys.platform == "none"\n',
            "star.py": "from doc import *\nfrom empty import *\n",
            "space/stub.pyi": "x: int\n",
            "spaced.py": "import space.stub\n",
        }
    )
    codes = ("possibly-undefined", "unused-awaitable", "redundant-expr", "truthy-bool")
    options = [f"--enable-error-code={code}" for code in codes]
    options += ["--strict", "--warn-unreachable", "--disallow-any-expr", "--explicit-package-bases"]
    assert mypy(warm, *FAST, *options, ".").startswith("Success")


def test_ignores_count_as_used_only_where_they_silence(warm):
    source = """
        import torch
        torch.manual_seed(0)  # type: ignore[import-side-effect]
        torch.manual_seed(
            0
        )  # type: ignore[import-side-effect]
        one = torch.ones(1)  # type: ignore[import-side-effect]
    """
    for _ in ("first", "cached"):
        output = mypy(warm.write({"a.py": source}), *FAST, "--warn-unused-ignores", "a.py")
        assert output.splitlines()[:-1] == [
            'a.py:6: error: Unused "type: ignore" comment  [unused-ignore]'
        ]


def test_a_rule_is_disabled_like_any_error_code(warm):
    warm.write({"a.py": WRITE + "torch.set_grad_enabled(False)"})
    both = findings(mypy(warm, *FAST, "a.py"))
    assert both == {("a.py", 3, "unscoped-flag"), ("a.py", 4, "import-side-effect")}
    output = mypy(warm, "--plugin=torchguard", *FAST, "--disable-error-code=unscoped-flag", "a.py")
    assert findings(output) == {("a.py", 4, "import-side-effect")}
    assert "a.py:3" not in output
    warm.write({"b.py": '# mypy: disable-error-code="unscoped-flag"\n' + WRITE})
    assert mypy(warm, *FAST, "b.py").startswith("Success")


def test_a_moved_file_is_judged_by_its_new_path(warm):
    warm.write({"pyproject.toml": '[tool.torchguard]\nexclude = ["old/"]', "old/a.py": WRITE})
    assert not findings(mypy(warm, *FAST, "old/a.py"))
    (warm.root / "old").rename(warm.root / "new")
    assert findings(mypy(warm, *FAST, "new/a.py")) == {("new/a.py", 3, "unscoped-flag")}


@pytest.mark.parametrize("plugins", ["torchguard, pydantic.mypy", "pydantic.mypy, torchguard"])
def test_beside_pydantic(project, plugins):
    source = """
        import dataclasses, pydantic, torch
        class Model(pydantic.BaseModel, frozen=True):
            name: str
            sizes: list[int] = []
        @dataclasses.dataclass
        class Plain:
            sizes: list[int] = []
        model = Model(name="", extra=1)
        plain = Plain(extra=1)
        torch.manual_seed(0)
    """
    config = f"""
        [mypy]
        plugins = {plugins}
        [mypy-torch.*]
        follow_imports = skip
        follow_imports_for_stubs = true
        [pydantic-mypy]
        init_forbid_extra = true
        warn_untyped_fields = true
    """
    project.write({"mypy.ini": config, "a.py": source, "b.py": UNTYPED_FIELD})
    output = mypy(project, "--ignore-missing-imports", "a.py", "b.py")
    assert findings(output) == {
        ("a.py", 7, "dataclass-default"),
        ("a.py", 10, "import-side-effect"),
    }
    own = {(line.split(": ")[0], line.rpartition(" ")[2]) for line in own_lines(output)}
    assert own == {
        ("a.py:8", "[call-arg]"),
        ("a.py:9", "[call-arg]"),
        ("b.py:3", "[pydantic-field]"),
    }


UNTYPED_FIELD = "import pydantic\nclass Loose(pydantic.BaseModel):\n    size = 1\n"

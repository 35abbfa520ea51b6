"""If mypy changes, or a check fails, the plugin says so. It never passes in silence."""

import pytest

from tests.support.mypy_runs import FAST, findings, mypy
from tests.support.warm_cache import warm_project
from torchguard.analysis.tree.unknown_syntax import unknown_kinds

MISTAKE = "import torch\ntorch.manual_seed(0)\n"
SHIM = """\
import sys
from torchguard.analysis.tree import unknown_syntax
from torchguard_mypy import driver, internals
from torchguard_mypy.plugin import TorchguardPlugin as Plugin

class Without:
    def __init__(self, real, name):
        self.__dict__.update(real=real, name=name)
    def __getattr__(self, name):
        if name == self.name:
            raise AttributeError(name)
        return getattr(self.real, name)

def hide_from_analyzer(name, init=internals.Analyzer.__init__):
    def hiding(self, ctx):
        init(self, ctx)
        self._analyzer = Without(self._analyzer, name)
    internals.Analyzer.__init__ = hiding

def hide_from_context(hook, name):
    real = getattr(Plugin, hook)
    setattr(Plugin, hook, lambda self, ctx: real(self, ctx._replace(api=Without(ctx.api, name))))

def fail_in(step, module):
    real = getattr(driver, step)
    def failing(outline, *args, **kwargs):
        return 1 / 0 if outline.name == module else real(outline, *args, **kwargs)
    setattr(driver, step, failing)

def limit_depth(frames, real=driver.outline_module):
    def limited(*args, **kwargs):
        usual = sys.getrecursionlimit()
        sys.setrecursionlimit(frames)
        try:
            return real(*args, **kwargs)
        finally:
            sys.setrecursionlimit(usual)
    driver.outline_module = limited

{change}

def plugin(version):
    return Plugin
"""

MOVES = {
    "no analyzer": ('hide_from_context("_reach_analyzer", "api")', "AttributeError: api"),
    "no checker tree": ('hide_from_context("_check", "tree")', "AttributeError: tree"),
    "no message builder": ('hide_from_context("_check", "msg")', "AttributeError: msg"),
    "no error table": ('hide_from_analyzer("errors")', "AttributeError: errors"),
    "no current module": ('hide_from_analyzer("cur_mod_node")', "hooks for a.py"),
    "no type hook": ("del Plugin.get_type_analyze_hook", "hooks for a.py"),
    "no function hook": ("del Plugin.get_function_hook", "hooks for a.py"),
    "no module table": ("del Plugin.set_modules", "table of modules"),
}


@pytest.fixture
def changed(project, tmp_path_factory):
    """Loads the plugin after running a line that changes what it finds."""

    def load(change):
        config = "[mypy]\nplugins = shim.py\n"
        warm_project(project, tmp_path_factory, {"mypy.ini": config, "shim.py": LOADER})
        return project.write({"change.txt": SHIM.format(change=change)})

    return load


# mypy drops its cache when a plugin's file changes, so the change is kept out of that file.
LOADER = "import os\nexec(open('change.txt').read() if os.path.exists('change.txt') else {!r})"
LOADER = LOADER.format(SHIM.format(change=""))


def stopped(project, *arguments):
    done = project.run("python", "-m", "mypy", *FAST, *arguments)
    output = done.stdout + done.stderr
    assert done.returncode == 2 and "Traceback" not in output, output
    assert "torchguard: error: cannot work with mypy" in output and "INTERNAL" not in output
    return output


@pytest.mark.parametrize(("change", "cause"), MOVES.values(), ids=MOVES)
def test_a_change_in_mypy_stops_every_run(changed, change, cause):
    project = changed(change).write({"a.py": MISTAKE})
    for _ in ("first", "cached"):
        assert cause in stopped(project, "a.py")


def test_a_silent_hook_is_noticed_without_a_cache(changed):
    from mypy.plugin import Plugin

    if not hasattr(Plugin, "get_additional_indirect_deps"):
        pytest.skip("this mypy calls no hook after checking a module")
    project = changed("del Plugin.get_function_hook").write({"a.py": MISTAKE})
    assert "hooks for a.py" in stopped(project, "--cache-dir=/dev/null", "a.py")


def test_every_kind_of_node_is_known():
    assert not unknown_kinds()


def test_an_unknown_kind_of_node_is_named_where_it_is_used(changed):
    project = changed('unknown_syntax.KNOWN -= {"WhileStmt", "AwaitExpr"}').write(
        {
            "a.py": MISTAKE,
            "b.py": "def f():\n    while f(): pass",
            "c.py": "#\n#\nasync def f(): return [{1: await f()}]",
        }
    )
    output = mypy(project, *FAST, "a.py", "b.py", "c.py")
    assert "b.py:1: error: torchguard could not check b.py: line 2 holds a WhileStmt" in output
    assert "c.py:1: error: torchguard could not check c.py: line 3 holds a AwaitExpr" in output
    assert findings(output) == {("a.py", 2, "import-side-effect")}


@pytest.mark.parametrize("step", ["summarize", "check_module"])
def test_a_fault_names_its_file_and_spares_the_others(changed, step):
    project = changed(f'fail_in("{step}", "b")').write(
        {"a.py": MISTAKE + "import b", "b.py": "b=1"}
    )
    for _ in ("first", "cached"):
        output = mypy(project, *FAST, "a.py")
        assert "b.py:1: error: torchguard could not check b.py: ZeroDivisionError" in output
        assert findings(output) == {("a.py", 2, "import-side-effect")}
    project.write({"pyproject.toml": '[tool.torchguard]\nexclude = ["b.py"]'})
    assert "could not check" not in mypy(project, *FAST, "a.py")


def test_a_fault_in_a_silent_module_is_told_by_its_importer(changed):
    files = {"a.py": "import b", "b.py": "import c", "c.py": "c = 1"}
    project = changed('fail_in("summarize", "c")').write(files)
    output = mypy(project, *FAST, "--follow-imports=silent", "a.py")
    assert "a.py:1: error: torchguard could not check c.py: ZeroDivisionError" in output


def test_very_deep_code_is_checked_or_gets_a_message(changed):
    deep = "import torch\n" + "(lambda: " * 80 + "0" + ")" * 80 + "\ntorch.manual_seed(0)"
    project = changed("").write({"a.py": MISTAKE, "deep.py": deep})
    assert len(findings(mypy(project, *FAST, "a.py", "deep.py"))) == 2
    # mypy's own limit is so high that its parser gives up first.
    project.write({"change.txt": SHIM.format(change="limit_depth(60)"), "deep.py": deep + "\n"})
    output = mypy(project, *FAST, "a.py", "deep.py")
    assert "could not check deep.py: its code is nested too deeply" in output
    assert findings(output) == {("a.py", 2, "import-side-effect")}


@pytest.mark.parametrize(
    "change",
    [
        "from mypy.dmypy_server import Server; del Server.cmd_recheck",
        "from torchguard_mypy import daemon; daemon.setattr = lambda *ignored: None",
    ],
    ids=["request gone", "wrapper unused"],
)
def test_a_change_in_the_daemon_is_an_error(changed, change):
    project = changed(change).write({"a.py": MISTAKE})
    try:
        done = project.run("python", "-m", "mypy.dmypy", "run", "--", *FAST, "a.py")
    finally:
        project.run("python", "-m", "mypy.dmypy", "kill")
    assert done.returncode == 2
    assert "torchguard: error: cannot work with mypy" in done.stdout + done.stderr

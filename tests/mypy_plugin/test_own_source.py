"""Both caches follow torchguard's own source, without loading the checks to know it."""

import shutil
from pathlib import Path

import pytest
from mypy.version import __version__

import torchguard
import torchguard_mypy
from tests.check.engine import WRITE
from tests.conftest import Project
from tests.support.mypy_runs import CONFIG, FAST

MYPY = ("-m", "mypy", *FAST, "a.py")
CHECK = ("-m", "torchguard", "check", "a.py")


@pytest.fixture
def copy(tmp_path_factory):
    """Of torchguard, which a test may edit."""
    root = tmp_path_factory.mktemp("copy")
    for package in (torchguard, torchguard_mypy):
        shutil.copytree(Path(package.__file__).parent, root / package.__name__)
    return Project(root)


@pytest.mark.parametrize("command", [MYPY, CHECK], ids=["mypy", "check"])
def test_an_edit_to_a_check_invalidates_the_cache(project, copy, command):
    def run():
        return project.run("python", "-v", *command, env={"PYTHONPATH": str(copy.root)})

    project.write({"a.py": WRITE, **CONFIG})
    cold, warm = run(), run()
    assert "unscoped-flag" in cold.stdout and warm.stdout == cold.stdout
    loads_checks = "import 'torchguard.analysis.checks'"
    assert loads_checks in cold.stderr
    # The oldest mypy keeps no cache of a file with errors.
    assert loads_checks not in warm.stderr or (command is MYPY and __version__.startswith("1.15."))
    copy.write({"torchguard/analysis/checks/unscoped_flag.py": "def check(module): return ()"})
    edited = run()
    assert edited.returncode == 0 and "unscoped-flag" not in edited.stdout


def test_a_new_question_about_other_modules_enters_the_digest(project):
    code = """
        from torchguard.analysis.project.lookup import Lookup
        Lookup.colours = lambda self, name: {"red", name}
        from torchguard.analysis.project.import_graph import Project
        from torchguard_mypy.import_digests import _meaning
        print(_meaning(Lookup(Project(lambda module: None, {}, frozenset()), "a"), "b.c"))
    """
    assert "['b.c', 'red']" in project.write({"ask.py": code}).run("python", "ask.py").stdout

"""What the docs show is what happens."""

import shutil

from tools.generate import ROOT


def test_the_demo(project):
    leftovers = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(ROOT / "examples", project.root, ignore=leftovers, dirs_exist_ok=True)
    result = project.run("python", "demo.py")
    assert result.returncode == 0, result.stdout + result.stderr

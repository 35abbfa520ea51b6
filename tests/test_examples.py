"""What the docs show is what happens."""

import re
import shutil

from tools.generate import ROOT
from torchguard.analysis.checks import CHECKS
from torchguard.model.rules.explanations import MARK, explanations
from torchguard.model.rules.registry import RULES


def test_the_demo(project):
    leftovers = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(ROOT / "examples", project.root, ignore=leftovers, dirs_exist_ok=True)
    result = project.run("python", "demo.py")
    assert result.returncode == 0, result.stdout + result.stderr


def test_mypy_reports_exactly_the_marked_lines_of_each_rules_examples(project):
    marked = set()
    for rule, text in explanations().items():
        if rule not in CHECKS:
            continue
        for kind, example in (("bad", text.bad), ("good", text.good)):
            for name, source in example.items():
                # Packages keep the two modules of one name apart within one run of mypy.
                package = f"{rule.replace('-', '_')}_{kind}"
                project.write({f"{package}/__init__.py": "", f"{package}/{name}": source})
                if RULES[rule].static == "strict":
                    project.write({f"{package}/pyproject.toml": "[tool.torchguard]\nstrict = true"})
                lines = enumerate(source.splitlines(), 1)
                marked |= {(f"{package}/{name}", str(n), rule) for n, s in lines if MARK in s}
    options = ("--no-site-packages", "--ignore-missing-imports")
    result = project.run("mypy", "--plugin", "torchguard", *options, ".")
    errors = re.findall(r"^(.+?):(\d+): error: .*\[([\w-]+)\]$", result.stdout, re.MULTILINE)
    assert set(errors) == marked, result.stdout + result.stderr

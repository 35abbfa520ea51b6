"""What import-linter cannot say about the layout."""

import ast
from collections import Counter

from tools.generate import ROOT

MODULES = [path for top in ("torchguard", "mypy_plugin") for path in (ROOT / top).rglob("*.py")]


def test_a_class_name_means_one_thing():
    names = Counter(
        node.name
        for path in MODULES
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert names and [name for name, count in names.items() if count > 1] == []


def test_each_package_says_its_job():
    packages = [path for path in MODULES if path.name == "__init__.py"]
    assert (
        packages and [p for p in packages if not ast.get_docstring(ast.parse(p.read_bytes()))] == []
    )

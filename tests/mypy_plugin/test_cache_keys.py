"""The plugin's quick answers about the disk are those of the long way round."""

import os

import pytest

from torchguard.model.config_file import find_config
from torchguard_mypy.cache_keys import CacheKeys, is_installed
from torchguard_mypy.parent_packages import Parents


def test_each_folder_gets_its_own_settings(project, monkeypatch):
    files = {
        "pyproject.toml": "[tool.torchguard]\nstrict = true",
        "plain/deep/a.py": "",
        "own/pyproject.toml": '[tool.torchguard]\nignore = ["frozen-flag"]',
        "own/deep/a.py": "",
        "own/scripts/pyproject.toml": '[project.scripts]\ngo = "a:main"',
        "own/scripts/deep/a.py": "",
        "own/checkout/.git": "",
        "own/checkout/deep/a.py": "",
    }
    project.write(files)
    monkeypatch.chdir(project.root)
    keys = CacheKeys()
    for path in files:
        assert keys.config(path) == find_config(os.path.dirname(path)), path


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/env/site-packages/lib/a.py", True),
        ("/env/dist-packages/a.py", True),
        ("/env/site-packages/../src/a.py", False),
        ("/env/my-site-packages/a.py", False),
    ],
)
def test_what_is_installed(path, expected):
    assert is_installed(os.path.normpath("/") + path[1:].replace("/", os.sep)) is expected


def test_a_package_and_its_modules_have_different_parents(project):
    freeze = "import torch\ntorch.backends.disable_global_flags()"
    project.write({"top/__init__.py": "", "top/sub/__init__.py": freeze, "top/sub/a.py": ""})
    parents, folder = Parents(), project.root / "top" / "sub"
    assert parents.that_matter("top.sub", str(folder / "__init__.py")) == []
    assert parents.that_matter("top.sub.a", str(folder / "a.py")) == ["top.sub"]

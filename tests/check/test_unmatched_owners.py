"""The warning about an entry of `owners` that matches nothing."""

import json
import re

import pytest

from torchguard.cli import main

FILES = {
    ".gitignore": "generated.py",
    "src/app/__init__.py": "",
    "src/app/setup.py": "",
    "src/app/generated.py": "",
    "src/app/broken.py": "def (",
    "src/app/launchers/slurm.py": "",
    "src/app/util.py": "if 1:\n def go_fast(): ...\nclass Trainer:\n def fit(self): ...",
    "mmdet3d/__init__.py": "",
    "mmdet3d/utils.py": "import mmdet",
    "examples/transformers/demo.py": "",
    "scripts/launch.py": "def main(): ...",
}
RIGHT = """app app.* app.setup app.launchers.* app.util:go_fast app.util:Trainer app.*:go_*
    app.util:Trainer.fit app.generated app.broken:anything launch:main scripts.launch __main__
    transformers.trainer_utils:set_seed mmdet.utils lightning.* *.setup""".split()  # noqa: SIM905
WRONG = {
    "app.setpu": "app.setup",
    "ap.setup": "app.setup",
    "app.util.go_fast": "app.util:go_fast",
    "app.util.Trainer.fit": "app.util:Trainer.fit",
    "app.util:gofast": "app.util:go_fast",
    "app.util:fit": "app.util:Trainer.fit",
    "app.utils:go_fast": "app.util:go_fast",
    "launch.main": "launch:main",
    "app.util:zzz": "",
}


@pytest.mark.parametrize("path", ["scripts", "src/app/setup.py"])
def test_only_mistaken_entries_are_named(project, monkeypatch, capsys, path):
    settings = f"[tool.torchguard]\nowners = {json.dumps([*RIGHT, *WRONG])}"
    monkeypatch.chdir(project.write(FILES | {"pyproject.toml": settings}).root)
    assert main(["check", "--no-cache", path]) == 0
    warning = r'warning: pyproject.toml: owners: "(.*)" matches nothing(?:; did you mean "(.*)")?'
    assert dict(re.findall(warning, capsys.readouterr().err)) == WRONG

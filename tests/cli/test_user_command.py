"""The command after ``--`` finds Python in an environment that is not active."""

import argparse
import shutil
import sys

import pytest

from torchguard.cli.user_command import given_command


@pytest.mark.parametrize(
    ("command", "on_path", "sought", "found_in"),
    [
        ("python", [], "python", "ours"),
        ("sh", ["sh"], "python", "ours"),
        ("torchrun", ["python"], "torchrun", "ours"),
        ("torchrun", ["python"], "python", "path"),
        ("python", ["python"], "python", "path"),
    ],
)
def test_what_path_lacks_is_found_beside_torchguard(
    command, on_path, sought, found_in, tmp_path, monkeypatch
):
    for folder, names in {"ours": ["python", "torchrun"], "path": on_path}.items():
        (tmp_path / folder).mkdir()
        for name in names:
            (tmp_path / folder / name).touch(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "ours" / "python"))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    given_command(argparse.Namespace(command=["--", command]), "run")
    assert shutil.which(sought) == str(tmp_path / found_in / sought)

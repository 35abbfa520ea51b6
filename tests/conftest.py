import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytest_plugins = ["tests.support.guarded_runs", "tests.support.comparisons"]

# A shell's background job ignores Ctrl-C, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Project:
    """A user's folder, and the commands that a user would run in it."""

    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(text, bytes):
                path.write_bytes(text)
            else:
                path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return self

    def run(self, *command, env=None, **options):
        """Run `command`; "python", "mypy" and "torchguard" are those of this environment."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TORCHGUARD_")}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.run(
            command,
            cwd=self.root,
            env={**inherited, "PATH": path, **(env or {})},
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())

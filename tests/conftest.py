import gc
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytest_plugins = [
    "tests.support.guarded_runs",
    "tests.support.comparisons",
    "tests.support.second_device",
]

# A shell's background job ignores Ctrl-C, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would visit all of torch and mypy.


@pytest.fixture(scope="session", autouse=True)
def quick_starts():
    """For the programs that the tests start. Hypothesis's plugin doubles a short run of pytest."""
    folders = os.environ.get("PYTHONPATH"), str(Path(__file__).parent / "support" / "startup")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, folders)))
        patch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest")
        yield


class Project:
    """A user's folder, and the commands that a user would run in it."""

    def __init__(self, root):
        self.root = root
        self.path = [str(Path(sys.executable).parent)]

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
        path = os.pathsep.join([*self.path, os.environ["PATH"]])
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

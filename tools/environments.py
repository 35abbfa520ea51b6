"""Virtual environments for the tools that try torchguard outside the development one."""

import os
import shutil
import subprocess
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class Failure(Exception):
    """A command did not do what it should."""


def run(
    *command: str | Path, cwd: Path = ROOT, statuses: Container[int] = (0,), path: str = ""
) -> str:
    """All that `command` printed. `path` is put in front of PATH."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TORCHGUARD_", "PYTHON", "MYPY", "PYTEST_"))
    }
    env["PATH"] = os.pathsep.join(filter(None, (path, os.environ.get("PATH"))))
    shown = " ".join(map(str, command))
    try:
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    except OSError as error:
        raise Failure(f"{shown}: {error.strerror}") from error
    output = done.stdout + done.stderr
    if done.returncode not in statuses:
        raise Failure(f"{shown} ended with status {done.returncode}:\n{output}")
    return output


@dataclass(frozen=True)
class Environment:
    home: Path

    @property
    def python(self) -> Path:
        return self.home / "bin" / "python"

    def create_from_conda_forge(self, *packages: str) -> None:
        installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if installer is None:
            raise Failure(
                f"Installing {', '.join(packages)} from conda-forge needs micromamba, mamba or "
                "conda, and none of them is on PATH."
            )
        channel = ("--override-channels", "--channel", "conda-forge")
        run(installer, "create", "--yes", "--quiet", "--prefix", self.home, *channel, *packages)

    def evaluate(self, module: str, expression: str) -> str:
        code = f"import {module}; print({expression})"
        return run(self.python, "-W", "ignore", "-c", code, cwd=self.home).strip()

    def pip(self, *arguments: str | Path) -> None:
        run(self.python, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)

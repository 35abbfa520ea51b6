import os
import sys
import sysconfig
import venv

import pytest

from tests.conftest import Project
from tools.generate import ROOT

# Reading all of torch is slow, and stubtest and --always-true cannot share a cache with other runs.
BACKENDS_ONLY = """
[mypy]
[mypy-torch.*]
follow_imports = skip
follow_imports_for_stubs = True
[mypy-torch,torch._C,torch.backends.*]
follow_imports = normal
"""


class Environment(Project):
    """A folder with an empty virtual environment, which keeps the stubs away from other tests."""

    def __init__(self, root):
        super().__init__(root)
        home = root / ".venv"
        venv.create(home, symlinks=True)
        self.python = home / "bin" / "python"
        self.site = home / os.path.relpath(sysconfig.get_path("purelib"), sys.prefix)

    def succeed(self, *arguments):
        done = self.run("python", "-m", *arguments)
        assert done.returncode == 0, done.stdout + done.stderr

    def pip(self, *arguments):
        self.succeed("pip", "--python", self.python, "--disable-pip-version-check", *arguments)

    def install(self, wheel):
        self.pip("install", "--no-deps", "--no-index", wheel)

    def borrow(self):
        """Let it import what the tests' own environment has."""
        line = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
        (self.site / "borrowed.pth").write_text(line, encoding="utf-8")

    def check(self, *arguments):
        """The output of a module of mypy that sees these stubs and the tests' own torch."""
        done = self.run(self.python, "-m", *arguments)
        assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def empty(tmp_path):
    return Environment(tmp_path.resolve())


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the sdist, so that a file which either lacks is missed."""
    builder = Environment(tmp_path_factory.mktemp("dist"))
    builder.succeed("build", "--no-isolation", "--outdir", ".", ROOT / "stubs")
    (built,) = builder.root.glob("*.whl")
    return built


@pytest.fixture(scope="session")
def stubbed(tmp_path_factory, wheel):
    environment = Environment(tmp_path_factory.mktemp("stubbed").resolve())
    environment.install(wheel)
    environment.borrow()
    return environment.write({"backends-only.ini": BACKENDS_ONLY})

"""Who sees the stubs. A tiny stand-in for torch keeps these runs quick."""

import shutil
import sys
from pathlib import Path

import mypy
import pytest

from tests.stubs.conftest import Environment

SCRIPTS = Path(sys.executable).parent
TORCH = {
    "py.typed": "",
    "__init__.py": "from torch._C import float32 as float32",
    "_C/__init__.pyi": "float32: int",
    "backends/__init__.py": "",
    "backends/mha/__init__.py": "def get_fastpath_enabled() -> str: return ''",
}
USE = """
import torch
from torch.backends import mha
reveal_type((torch.float32, mha.get_fastpath_enabled()))
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory, wheel):
    user = Environment(tmp_path_factory.mktemp("user").resolve())
    user.install(wheel)
    for entry in Path(mypy.__file__).parents[1].iterdir():
        if entry.name.startswith(("mypy", "librt", "pathspec", "typing_ext", "ast_serialize")) or (
            entry.suffix == ".so"
        ):
            (user.site / entry.name).symlink_to(entry)
    torch = {user.site / "torch" / name: text for name, text in TORCH.items()}
    return user.write(torch | {"use.py": USE})


def sees_stubs(done):
    output = done.stdout.replace("builtins.", "")
    assert "tuple[int, bool]" in output or "tuple[int, str]" in output, output + done.stderr
    return "tuple[int, bool]" in output


@pytest.mark.parametrize("command", [[SCRIPTS / "mypy"], ["-X", "utf8", "-m", "mypy"], ["-mmypy"]])
def test_mypy(user, command):
    assert sees_stubs(user.run(user.python, *command, "use.py"))


def test_mypy_of_another_environment(user):
    assert sees_stubs(user.run("mypy", "--python-executable", user.python, "use.py"))


def test_the_daemon(user):
    try:
        assert sees_stubs(user.run(user.python, SCRIPTS / "dmypy", "run", "--", "use.py"))
    finally:
        user.run("dmypy", "kill")


def test_mypy_inside_another_program_needs_the_folder(user):
    command = (user.python, "-c", "from mypy import api; print(api.run(['use.py'])[0])")
    assert not sees_stubs(user.run(*command))
    assert sees_stubs(user.run(*command, env={"PYTHONPATH": str(user.site / "torchguard_stubs")}))


@pytest.mark.parametrize("command", [["show.py", "mypy"], ["-m", "show", "-m", "mypy"], ["-"], []])
def test_any_other_python_starts_as_before(user, command):
    code = "import sys; print('torchguard_stubs' in str([sys.path, *sys.modules]))"
    done = user.write({"show.py": code}).run(user.python, *command, input=code)
    assert (done.stdout, done.stderr) == ("False\n", "")


@pytest.mark.skipif(not shutil.which("pyright"), reason="needs the npm package pyright")
def test_pyright_keeps_torchs_own_types(user):
    assert not sees_stubs(user.run("pyright", "--pythonpath", user.python, "use.py"))

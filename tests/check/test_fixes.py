"""`--fix` and `--diff`, through the command."""

import random
import subprocess
import textwrap

import pytest

from torchguard.cli import main

DATA = "from dataclasses import dataclass\n"
FIELD = "from dataclasses import dataclass, field\n"
CUDNN = "from torch.backends import cudnn\n"
KEPT = "deterministic=None, allow_tf32=None"
BARE_FLAGS = f"cudnn.flags(enabled=True, benchmark=None, {KEPT})"
SCRIPT = CUDNN + "import torchguard.enforce\n"


def box(header, *fields):
    return header + "@dataclass\nclass Box:\n" + "".join(f"    {line}\n" for line in fields)


def body(text):
    return (
        "import torch\n"
        + CUDNN
        + "def f(on):\n"
        + textwrap.indent(text, "    ")
        + "\n        pass\n"
    )


REPAIRS = [
    (
        box(DATA, "a: list = []  # why", "b: dict = {}", "c: set = {1, 2}"),
        box(
            FIELD,
            "a: list = field(default_factory=list)  # why",
            "b: dict = field(default_factory=dict)",
            "c: set = field(default_factory=lambda: {1, 2})",
        ),
    ),
    (
        box(FIELD, "é: list = field(repr=False, default=['é'])", "b: set = field(default=set())"),
        box(
            FIELD,
            "é: list = field(repr=False, default_factory=lambda: ['é'])",
            "b: set = field(default_factory=set)",
        ),
    ),
    (
        box("import dataclasses as dc\n" + DATA, "a: list = [", "    1,  # one", "]"),
        box(
            "import dataclasses as dc\n" + DATA,
            "a: list = dc.field(default_factory=lambda: [",
            "    1,  # one",
            "])",
        ),
    ),
    (
        box(DATA, "field: int = 0", "a: list = []"),
        box(
            "from dataclasses import dataclass, field as dataclass_field\n",
            "field: int = 0",
            "a: list = dataclass_field(default_factory=list)",
        ),
    ),
    (
        box("from dataclasses import (\n    dataclass,  # why\n)\n", "a: list = []"),
        box(
            "from dataclasses import (\n    field,\n    dataclass,  # why\n)\n",
            "a: list = field(default_factory=list)",
        ),
    ),
    (
        body("with open('é'), cudnn.flags(benchmark=True), cudnn.flags():"),
        body(f"with open('é'), cudnn.flags(enabled=True, {KEPT}, benchmark=True), {BARE_FLAGS}:"),
    ),
    (
        body("with cudnn.flags(  # why\n    benchmark=True,\n):"),
        body(
            "with cudnn.flags(  # why\n    enabled=True,\n    deterministic=None,\n"
            "    allow_tf32=None,\n    benchmark=True,\n):"
        ),
    ),
    (
        body("with torch.no_grad() and cudnn.flags() and torch.autocast('cpu') as x:"),
        body(f"with torch.no_grad(), {BARE_FLAGS}, torch.autocast('cpu') as x:"),
    ),
    (
        body("with (\n    torch.no_grad()  # this and that\n    and torch.autocast('cpu')\n):"),
        body("with (\n    torch.no_grad(),  # this and that\n    torch.autocast('cpu')\n):"),
    ),
    (
        SCRIPT + "cudnn.benchmark = not input('é')  # why\n",
        SCRIPT + "torchguard.set_flags(cudnn_benchmark=not input('é'))  # why\n",
    ),
    (
        CUDNN + "from torchguard import enforce\ncudnn.benchmark = (  # why\n    True\n)\n",
        CUDNN + "from torchguard import enforce, set_flags\n"
        "set_flags(\n    cudnn_benchmark=True,  # why\n)\n",
    ),
    (
        CUDNN + "import torchguard.enforce as _\n\ncudnn.benchmark = True\n",
        CUDNN + "import torchguard.enforce as _\nimport torchguard\n\n"
        "torchguard.set_flags(cudnn_benchmark=True)\n",
    ),
]

LEFT_ALONE = [
    box(DATA + "SHARED = []\n", "a: list = SHARED"),
    box(DATA, "size: int = 2", "a: list = [size]"),
    body("with (torch.no_grad() and torch.autocast('cpu')) as x:"),
    body("with torch.no_grad() or torch.autocast('cpu'):"),
    body("with torch.no_grad() and on:"),
    body("with on() and torch.no_grad():"),
]


@pytest.fixture
def fix(project, monkeypatch):
    monkeypatch.chdir(project.root)

    def run(data):
        path = project.write({"a module.py": data}).root / "a module.py"
        status = main(["check", "--fix", "--no-cache"])
        return status, path.read_bytes()

    return run


@pytest.mark.parametrize(("before", "after"), REPAIRS)
def test_a_repair_is_exact_and_final(fix, before, after):
    assert fix(before.encode()) == (0, after.encode())
    assert fix(after.encode()) == (0, after.encode())


@pytest.mark.parametrize("text", LEFT_ALONE)
def test_what_has_no_plain_repair_is_only_offered(fix, text, capsys):
    assert fix(text.encode()) == (1, text.encode())
    assert "fix offered, not applied: " in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(20))
def test_the_file_stays_as_it_was_saved(fix, seed):
    dice = random.Random(seed)
    line_end = dice.choice(["\n", "\r\n", "\r"])
    encoding = dice.choice(["utf-8", "utf-8-sig", "latin-1"])
    header = "# coding: latin-1\n" * (encoding == "latin-1") + dice.choice(["", "# é\n\f\n"])
    cut = dice.choice([None, -1])

    def saved(text):
        return (header + text[:cut]).replace("\n", line_end).encode(encoding)

    before, after = dice.choice(REPAIRS)
    assert fix(saved(before)) == (0, saved(after))


def test_a_link_and_its_permissions_survive(project, fix):
    before, after = REPAIRS[0]
    target = project.write({"real.txt": before.encode()}).root / "real.txt"
    target.chmod(0o751)
    (project.root / "link.py").symlink_to(target)
    fix(b"")
    assert (project.root / "link.py").is_symlink() and target.read_text() == after
    assert target.stat().st_mode & 0o777 == 0o751


def test_diff_changes_nothing_and_git_applies_it(project):
    before, after = (text.rstrip().replace("\n", "\r\n").encode() for text in REPAIRS[1])
    path = project.write({"a module.py": before}).root / "a module.py"
    assert project.run("sh", "-c", "torchguard check --diff > fix.patch").returncode == 1
    assert path.read_bytes() == before
    subprocess.run(["git", "apply", "fix.patch"], cwd=project.root, check=True)
    assert path.read_bytes() == after


def test_diff_writes_nothing_whatever_else_is_asked(project, monkeypatch, capfd):
    monkeypatch.chdir(project.root)
    before = REPAIRS[0][0].encode()
    path = project.write({"module.py": before}).root / "module.py"
    assert main(["check", "--no-cache", "--diff"]) == 1
    patch = capfd.readouterr().out
    assert main(["check", "--no-cache", "--fix", "--diff"]) == 1
    assert capfd.readouterr().out == patch != ""
    assert main(["check", "--diff", "--baseline", "known.json", "--update-baseline"]) == 2
    assert path.read_bytes() == before and not (project.root / "known.json").exists()

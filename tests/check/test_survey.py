"""What other files do with a module decides its findings, and no edit leaves one stale."""

import pytest

from tests.check.engine import WRITE, found, notebook

PROGRAM = "import torch\ntorch.backends.cudnn.benchmark = True\nprint(1)\n"
ON_IMPORT = {("lab/fit.py", 2, "import-side-effect")}
UNSCOPED = {("lab/fit.py", 4, "unscoped-flag")}
SPAWN = "import torch\nfrom lab.fit import f\ndef test():\n    torch.multiprocessing.spawn(f)\n"


def follow(project, steps):
    for number, (edits, due) in enumerate(steps):
        for name, text in edits.items():
            (project.root / name).unlink() if text is None else project.write({name: text})
        for path in (".", "lab", "lab/fit.py"):
            assert found(project, path) == due, (number, path)
            assert found(project, path, use_cache=False) == due, (number, path)


@pytest.fixture(autouse=True)
def package(project):
    project.write({"pyproject.toml": "", "lab/__init__.py": ""})


def test_a_program_is_a_library_while_something_imports_it(project):
    steps = [
        ({"lab/fit.py": PROGRAM, "tools/other.py": "import fit_curves"}, set()),
        ({"tools/other.py": "def later():\n    from lab import fit"}, ON_IMPORT),
        ({"tools/other.py": None}, set()),
        ({"look.ipynb": notebook("import lab.fit")}, ON_IMPORT),
        ({"look.ipynb": None, "lab/fit.py": f"{PROGRAM}import lab.fit"}, set()),
    ]
    follow(project, steps)


def test_a_function_is_a_command_while_something_hands_it_over(project):
    cli = "import fire\nfrom lab.table import TABLE\nfire.Fire(TABLE)"
    steps = [
        ({"lab/fit.py": WRITE, "lab/table.py": "from lab import f\nTABLE = [f]"}, UNSCOPED),
        ({"tools/cli.py": cli}, UNSCOPED),
        ({"lab/__init__.py": "from .fit import f"}, set()),
        ({"lab/table.py": "from lab import f\nTABLE = []"}, UNSCOPED),
        ({"pyproject.toml": '[project.scripts]\nfit = "lab:f"'}, set()),
        ({"pyproject.toml": "", "tools/cli.py": "import fire, lab.fit\nfire.Fire(lab.fit)"}, set()),
        ({"tools/cli.py": None}, UNSCOPED),
    ]
    follow(project, steps)


def test_a_function_runs_in_a_child_while_nothing_else_calls_it(project):
    steps = [
        ({"lab/fit.py": WRITE, "test_ranks.py": SPAWN}, set()),
        ({"test_ranks.py": f"{SPAWN}    f()"}, UNSCOPED),
        ({"test_ranks.py": SPAWN, "lab/fit.py": f"{WRITE}def g():\n    f()"}, UNSCOPED),
    ]
    follow(project, steps)


def test_a_folder_of_tests_above_the_project_makes_no_test_of_it(project):
    seeds = "import torch\ndef f():\n    torch.manual_seed(0)"
    project.write({"tests/app/pyproject.toml": "[tool.torchguard]", "tests/app/lib.py": seeds})
    project.write({"tests/app/tests/deep/inputs.py": seeds})
    assert found(project) == {("tests/app/lib.py", 3, "global-reseed")}

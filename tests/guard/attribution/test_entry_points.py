"""Console scripts, launchers, Hydra programs and notebooks."""

import json

import pytest

from tests.support.programs import library

RUN = ("torchguard", "run", "--mode", "block", "--")
SITE = "env/lib/site-packages"
ON_PATH = {"PYTHONPATH": SITE}
VENDOR = library("def go():\n    cudnn.enabled = False  # warned: unscoped-flag\n")
MEDDLER = library("""
    def go():
        try:
            cudnn.deterministic = True  # blocked: unscoped-flag
        except RuntimeError:
            pass
""")


def console_script(module):
    return f"""
        #!/usr/bin/env python
        import re
        import sys
        from {module} import main
        if __name__ == '__main__':
            sys.argv[0] = re.sub(r'\\.exe$', '', sys.argv[0])
            sys.exit(main())
    """


APP = {
    f"{SITE}/vendor.py": VENDOR,
    f"{SITE}/app/util.py": MEDDLER,
    f"{SITE}/app/cli.py": library("""
        import multiprocessing, vendor
        from app import util

        def work():
            cudnn.benchmark = True
            util.go()

        def main():
            work()
            vendor.go()
            child = multiprocessing.get_context("spawn").Process(target=work)
            child.start()
            child.join()
            return child.exitcode and 5
    """),
}


def test_a_console_scripts_module_is_the_entry_point_also_in_its_children(fresh):
    files = {f"{SITE}/app/__init__.py": "from app.cli import main", **APP}
    files["env/bin/app"] = console_script("app")
    outcome = fresh("", files, ON_PATH, (*RUN, "python", "env/bin/app")).check(status=1)
    assert "Traceback" not in outcome.stderr
    assert sorted(finding.occurrence.count for finding in outcome.findings) == [1, 2]


def test_a_package_is_the_users_own_while_python_m_imports_it(fresh):
    files = {
        f"{SITE}/app/__init__.py": MEDDLER.replace("unscoped-flag", "import-side-effect") + "go()",
        f"{SITE}/app/__main__.py": library("cudnn.benchmark = True\nprint('done')"),
    }
    outcome = fresh("", files, ON_PATH, (*RUN, "python", "-m", "app", "-m", "x"))
    assert outcome.check(status=1).stdout == "done\n"


@pytest.mark.parametrize("launcher", [("pytest",), ("python", "-m", "pytest")])
def test_pytest_gives_no_rights_and_stays_installed_code(fresh, launcher):
    tests = MEDDLER + "def test_it():\n    import vendor\n    go()\n    vendor.go()\n"
    files = {"test_it.py": tests, f"{SITE}/vendor.py": VENDOR}
    outcome = fresh("", files, ON_PATH, (*RUN, *launcher)).check(status=1)
    assert "1 passed" in outcome.stdout
    assert {frame.path for f in outcome.findings for frame in f.related} == {
        str(outcome.root / "test_it.py")
    }


def test_a_hydra_program_that_changes_folder(fresh):
    pytest.importorskip("hydra")
    main = library("""
        import hydra, lib

        @hydra.main(version_base=None)
        def main(config):
            cudnn.benchmark = True
            lib.go()
            print("done")

        main()
    """)
    command = (*RUN, "python", "main.py", "hydra.job.chdir=true")
    assert fresh(main, {"lib.py": MEDDLER}, command=command).check(status=1).stdout == "done\n"


def test_a_notebooks_cells_are_the_entry_point(fresh):
    sources = (library("import lib"), "cudnn.benchmark = True", "lib.go()")
    blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [{**blank, "source": source} for source in sources]
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}
    files = {"lib.py": MEDDLER, "work.ipynb": json.dumps(notebook)}
    execute = ("python", "-c", "from nbclient.cli import main; main()", "work.ipynb")
    outcome = fresh("", files, command=(*RUN, *execute))
    assert "Traceback" not in outcome.check(status=1).stderr
    assert "from: <cell 3>:1" in outcome.stderr and "warning:" not in outcome.stderr

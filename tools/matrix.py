"""Runs the tests on the oldest supported Python, torch and mypy, on the newest, and between.

It builds the environments itself, with micromamba, mamba or conda, and pip.
Arguments after -- go to pytest, and take the place of the whole suite.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from rich.console import Console
from rich.table import Table

from tools.environments import ROOT, Environment, Failure, run


class Row(NamedTuple):
    python: str
    torch: str
    mypy: str
    # PyPI has only CUDA builds for Linux, of several gigabytes each.
    cpu_build_from_conda: bool


ROWS = {
    row.python: row
    for row in (
        Row("3.11", "2.5.1", "mypy==1.15.*", cpu_build_from_conda=True),
        Row("3.12", "2.9.1", "mypy==1.19.*", cpu_build_from_conda=True),
        Row("3.14", "2.14.1", "mypy", cpu_build_from_conda=False),
    )
}
WHOLE_SUITE = ["-n", "2", "--dist", "loadfile", "--ignore", "tests/frameworks"]


def find_interpreter(version: str, offered: list[str]) -> str | None:
    for candidate in filter(None, map(shutil.which, (*offered, f"python{version}"))):
        # A pyenv shim is on PATH even for a version that it refuses to run.
        if run(candidate, "--version", statuses=range(256)).startswith(f"Python {version}."):
            return candidate
    return None


def create(row: Row, environment: Environment, offered: list[str]) -> None:
    python = f"python={row.python}"
    if row.cpu_build_from_conda:
        environment.create_from_conda_forge(python, "pip", f"pytorch={row.torch}=cpu_generic*")
    elif interpreter := find_interpreter(row.python, offered):
        run(interpreter, "-m", "venv", environment.home)
    else:
        environment.create_from_conda_forge(python, "pip")


def prepare(row: Row, folder: Path, offered: list[str]) -> Environment:
    environment = Environment(folder / f"py{row.python}-torch{row.torch}")
    created = environment.home / "created"
    if not created.exists():
        shutil.rmtree(environment.home, ignore_errors=True)  # What an interrupted run left.
        create(row, environment, offered)
        created.touch()
    torch = [] if row.cpu_build_from_conda else [f"torch=={row.torch}"]
    # Every time, so that the environment follows the checkout that runs this.
    environment.pip("install", "--upgrade", "--editable", f"{ROOT}[test]", *torch, row.mypy)
    return environment


def versions(environment: Environment) -> list[str]:
    build = "f'CUDA {torch.version.cuda}' if torch.version.cuda else 'CPU'"
    return [
        environment.evaluate("platform", "platform.python_version()"),
        environment.evaluate("torch", f"torch.__version__.partition('+')[0], {build}, sep=', '"),
        environment.evaluate("mypy.version", "mypy.version.__version__"),
    ]


def run_tests(environment: Environment, arguments: list[str]) -> tuple[bool, str]:
    """Whether the tests passed, and their counts."""
    results = environment.home / "results.xml"
    results.unlink(missing_ok=True)
    command = [str(environment.python), "-m", "pytest", f"--junitxml={results}", *arguments]
    status = subprocess.run(command, cwd=ROOT).returncode
    if status not in (0, 1) or not results.exists():
        return False, f"pytest ended with status {status}"
    counts = ElementTree.parse(results).getroot()[0].attrib
    failed, skipped = int(counts["failures"]) + int(counts["errors"]), int(counts["skipped"])
    passed = int(counts["tests"]) - failed - skipped
    return status == 0, f"{passed} passed, {failed} failed, {skipped} skipped"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.matrix", description=__doc__)
    parser.add_argument("--row", action="append", choices=ROWS, help="only this Python's row")
    parser.add_argument(
        "--python", action="append", default=[], help="an interpreter to try before those on PATH"
    )
    parser.add_argument(
        "--environments",
        type=Path,
        default=ROOT / ".venv-matrix",
        metavar="FOLDER",
        help="where the environments are kept (default: .venv-matrix)",
    )
    parser.add_argument("pytest_arguments", nargs="*")
    options = parser.parse_args()

    table, outcomes = Table("Python", "torch", "mypy", "tests"), []
    for row in (ROWS[name] for name in options.row or ROWS):
        print(f"Python {row.python}, torch {row.torch}, {row.mypy}", flush=True)
        try:
            environment = prepare(row, options.environments.resolve(), options.python)
            found = versions(environment)
            passed, outcome = run_tests(environment, options.pytest_arguments or WHOLE_SUITE)
        except Failure as failure:
            print(failure, file=sys.stderr)
            found = [row.python, row.torch, row.mypy]
            passed, outcome = False, "not run: the set-up failed"
        table.add_row(*found, outcome)
        outcomes.append(passed)
    Console().print(table)
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())

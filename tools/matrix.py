"""Runs the tests on each supported version of Python, torch and mypy: every value once.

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


ROWS = {
    row.python: row
    for row in (
        Row("3.11", "torch==2.13.0", "mypy==1.15.*"),
        Row("3.12", "torch==2.11.0", "mypy==1.19.*"),
        Row("3.13", "torch==2.14.1", "mypy"),
    )
}
WHOLE_SUITE = ["-n", "2", "--ignore", "tests/frameworks"]


def find_interpreter(version: str, offered: list[str]) -> str:
    for candidate in filter(None, map(shutil.which, (*offered, f"python{version}"))):
        # A pyenv shim is on PATH even for a version that it refuses to run.
        if run(candidate, "--version", statuses=range(256)).startswith(f"Python {version}."):
            return candidate
    raise Failure(f"No python{version} on PATH. Name one with --python.")


def prepare(row: Row, folder: Path, offered: list[str]) -> Environment:
    environment = Environment(folder / f"py{row.python}")
    if not environment.python.exists():
        run(find_interpreter(row.python, offered), "-m", "venv", environment.home)
    environment.pip("install", "--upgrade", "--editable", f"{ROOT}[test]", row.torch, row.mypy)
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
        print(f"Python {row.python}, {row.torch}, {row.mypy}", flush=True)
        try:
            environment = prepare(row, options.environments.resolve(), options.python)
            found = versions(environment)
            passed, outcome = run_tests(environment, options.pytest_arguments or WHOLE_SUITE)
        except Failure as failure:
            print(failure, file=sys.stderr)
            found, passed, outcome = list(row), False, "not run: the set-up failed"
        table.add_row(*found, outcome)
        outcomes.append(passed)
    Console().print(table)
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())

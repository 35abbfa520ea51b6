"""What other checkers find in the examples of torchguard's rules, and how long each takes.

    python benchmarks/peers.py [--tools FOLDER ...] [--time FOLDER] [--limit SECONDS]

Run it with a Python that has torch. Tools come from --tools, that Python's own folder and PATH.
"""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from torchguard.model.rules.explanations import MARK, explanations
from torchguard.model.rules.registry import RULES

PLACE = r"^\s*(?P<path>\S+\.py):(?P<line>\d+):"
LINT = PLACE + r"\d+:? (?P<code>[\w-]+):? (?P<text>.*)"
MYPY = PLACE + r"(\d+:)? error: (?P<text>.*?) +\[(?P<code>[\w-]+)\]$"
PYRIGHT = PLACE + r"\d+ - \w+: (?P<text>.*(\n.*\xa0.*)*?) \((?P<code>report\w+)\)$"
SEE_TORCH = f"--init-hook=import sys; sys.path.append({sysconfig.get_path('purelib')!r})"
PYRIGHT_CONFIG = {
    "typeCheckingMode": "strict",
    "reportCallInDefaultInitializer": True,
    "reportUnusedCallResult": True,
}


class Tool(NamedTuple):
    arguments: tuple[str, ...]
    pattern: str


TOOLS = {
    "torchguard": Tool(("check", "--no-cache"), MYPY),
    "ruff": Tool(
        ("check", "--isolated", "--select=ALL", "--preview", "--output-format=concise"), LINT
    ),
    "mypy": Tool(("--strict", "--python-executable", sys.executable), MYPY),
    "pyright": Tool(("--pythonpath", sys.executable), PYRIGHT),
    "pylint": Tool(
        (
            *("--enable=all", "--enable-all-extensions", "--recursive=y", "--persistent=n"),
            *("--msg-template={path}:{line}:{column}: {symbol} {msg}", SEE_TORCH),
        ),
        LINT,
    ),
    "torchfix": Tool(("--select=ALL", "--jobs=1"), LINT),
}

# The peers' findings that point at the mistake; model-labelled. All others are listed below the
# table, so that the choice can be checked.
RELEVANT = {
    "dataclass-default": {"function-call-in-dataclass-field-default"},
    "unknown-flag": {"attr-defined", "reportAttributeAccessIssue"},
    "inert-context": {"reportUnusedCallResult"},
    "leaked-mode": {"reportUnusedCallResult"},
    "shared-default": {"function-call-in-parameter-default", "reportCallInDefaultInitializer"},
}

Findings = dict[str, set[tuple[int, str, str]]]
"""The line, code and text of each finding, by the name of the package that it lies in."""


def run(program: str, tool: Tool, folder: Path, limit: int) -> tuple[Findings, float] | None:
    """The findings and the CPU seconds, or None if the tool was stopped at the limit."""
    (folder / "pyrightconfig.json").write_text(json.dumps(PYRIGHT_CONFIG))
    packages = sorted(path.parent.name for path in folder.glob("*/__init__.py"))
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(
        [program, *tool.arguments, *packages],
        cwd=folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (limit, limit)),
    )
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    if done.returncode < 0 and seconds > limit - 1:
        return None
    findings: Findings = defaultdict(set)
    for found in re.finditer(tool.pattern, done.stdout, re.MULTILINE):
        package = (folder / found["path"]).relative_to(folder).parts[0]
        findings[package].add((int(found["line"]), found["code"], found["text"]))
    if done.returncode and not findings:
        raise SystemExit(f"{program} failed:\n{done.stdout}{done.stderr}")
    return findings, seconds


def package_name(rule: str, kind: str) -> str:
    return f"{rule.replace('-', '_')}_{kind}"


def write_examples(folder: Path) -> dict[str, set[int]]:
    """Gives the marked lines of each rule. The marks are removed, as linters remark on them."""
    marked = {}
    for rule, text in explanations().items():
        if rule == "unused-ignore":  # It is about torchguard's own comments.
            continue
        for kind, example in (("good", text.good), ("bad", text.bad)):
            [(name, source)] = example.items()
            package = folder / package_name(rule, kind)
            package.mkdir()
            (package / "__init__.py").touch()
            (package / name).write_text(re.sub(f" *{MARK}", "", source))
            if RULES[rule].static == "strict":
                (package / "pyproject.toml").write_text("[tool.torchguard]\nstrict = true\n")
        marked[rule] = {n for n, line in enumerate(source.splitlines(), 1) if MARK in line}
    return marked


def only_in_bad(findings: Findings, rule: str, lines: set[int]) -> list[tuple[str, str]]:
    good = {(code, text) for _, code, text in findings[package_name(rule, "good")]}
    bad = findings[package_name(rule, "bad")]
    return sorted({(code, text) for line, code, text in bad if line in lines} - good)


def compare(programs: dict[str, str], folder: Path, limit: int) -> None:
    marked = write_examples(folder)
    cells: dict[str, list[str]] = {rule: [] for rule in marked}
    totals, on_good, set_aside = ["found"], ["findings in the good examples"], []
    for name, program in programs.items():
        result = run(program, TOOLS[name], folder, limit)
        for rule, lines in marked.items():
            codes = set()
            for code, text in only_in_bad(result[0], rule, lines) if result else ():
                if code == rule or code in RELEVANT.get(rule, ()):
                    codes.add(f"`{code}`")
                else:
                    set_aside.append(f"- {rule}, {name}: {code}: {text.splitlines()[0]}")
            cells[rule].append(", ".join(sorted(codes)))
        found = sum(bool(row[-1]) for row in cells.values())
        totals.append(f"{found} of {len(marked)}" if result else f"stopped at {limit} s")
        good = (result[0][package_name(rule, "good")] for rule in marked) if result else ()
        on_good.append(str(sum(map(len, good))) if result else "")
    rows = [[f"`{rule}`", *row] for rule, row in cells.items()]
    for row in (["rule", *programs], ["---"] * (len(programs) + 1), *rows, totals, on_good):
        print(f"| {' | '.join(row)} |")
    print("\nAt a marked line alone, but about something else:", *set_aside, sep="\n", flush=True)


def time_on(programs: dict[str, str], source: Path, limit: int) -> None:
    print(f"\n| tool | CPU time on {source.name} | findings |\n| --- | --- | --- |")
    for name, program in programs.items():
        with tempfile.TemporaryDirectory() as scratch:
            caches = shutil.ignore_patterns(".*", "__pycache__")
            folder = shutil.copytree(source, Path(scratch).resolve() / "project", ignore=caches)
            result = run(program, TOOLS[name], folder, limit)
        count = sum(map(len, result[0].values())) if result else 0
        outcome = f"{result[1]:.1f} s | {count:,}" if result else f"stopped at {limit} s |"
        print(f"| {name} | {outcome} |", flush=True)


def find_programs(folders: list[str]) -> dict[str, str]:
    path = os.pathsep.join([*folders, os.path.dirname(sys.executable), *os.get_exec_path()])
    programs = {}
    for name in TOOLS:
        if program := shutil.which(name, path=path):
            programs[name] = os.path.abspath(program)
            said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
            print(name, next(iter(re.findall(r"\d+\.[\d.]+", said)), "of unknown version"))
        else:
            print(name, "is missing, and is left out")
    print(flush=True)
    return programs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tools", nargs="+", default=[], metavar="FOLDER", help="look here first")
    parser.add_argument("--time", type=Path, metavar="FOLDER", help="time them on its packages")
    parser.add_argument("--limit", type=int, default=90, metavar="SECONDS", help="of CPU, a run")
    options = parser.parse_args()
    if options.time and not any(options.time.glob("*/__init__.py")):
        parser.error(f"{options.time} holds no package")
    programs = find_programs(options.tools)
    with tempfile.TemporaryDirectory() as scratch:
        compare(programs, Path(scratch).resolve(), options.limit)
    if options.time:
        time_on(programs, options.time.resolve(), options.limit)


if __name__ == "__main__":
    main()

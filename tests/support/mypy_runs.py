"""Runs mypy with the plugin, and reads what test inputs expect from their comments.

A file in cases/ holds many modules. Each starts at a line ``#: PATH``, and ``# expect: RULE``
ends each line that must be reported.
"""

import re
from pathlib import Path

from torchguard.model.rules.registry import RULES

CASES = Path(__file__).parents[1] / "analysis" / "cases"
CONFIG = {"mypy.ini": "[mypy]\nplugins = torchguard\n"}
FAST = ("--no-site-packages", "--ignore-missing-imports")

_ERROR = re.compile(r"^(.+?):(\d+)(?::\d+)?: error: .*\[([\w-]+)\]$", re.MULTILINE)


def read_cases(*names):
    files = {}
    for path in [CASES / f"{name}.txt" for name in names] or sorted(CASES.glob("*.txt")):
        _, *parts = re.split(r"^#: (.+)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            assert name not in files, f"{name} is defined twice"
            files[name] = text.encode()
    return files


def expected(files):
    return {
        (name, number, match[1])
        for name, text in files.items()
        for number, line in enumerate(text.decode().splitlines(), 1)
        if (match := re.search(r"# expect: ([\w-]+)$", line))
    }


def findings(output):
    errors = _ERROR.findall(output)
    return {(path, int(line), rule) for path, line, rule in errors if rule in RULES}


def mypy(project, *arguments, tool="mypy"):
    done = project.run("python", "-m", tool, *arguments)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout

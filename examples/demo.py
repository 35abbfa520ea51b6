"""Takes mistaken/ and corrected/ through torchguard, and fails if a step goes otherwise than told.

What is expected comes from the "# mistake: RULE" comments in mistaken/.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from torchguard.model.rules.registry import RULES

HERE = Path(__file__).resolve().parent
Found = set[tuple[str, int, str]]
"""The path, line and rule of each finding."""


def run(command: str, *, mode: str = "", quiet: bool = False) -> subprocess.CompletedProcess[str]:
    """Run `command` with this Python, showing it as a user would type it."""
    program, *args = shlex.split(command)
    settings = {k: v for k, v in os.environ.items() if not k.startswith("TORCHGUARD_")}
    # As in an active environment: a `python` on PATH may be another one, without torch.
    settings["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if mode:
        settings["TORCHGUARD_MODE"] = mode
    if not quiet:
        print(f"$ {f'TORCHGUARD_MODE={mode} ' if mode else ''}{command}", flush=True)
    result = subprocess.run(
        [sys.executable, *([] if program == "python" else ["-m", program]), *args],
        cwd=HERE,
        env=settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if quiet else subprocess.STDOUT,
        text=True,
    )
    if not quiet:
        print(result.stdout, flush=True)
    return result


def expect(what: str, actual: object, wanted: object) -> None:
    if actual != wanted:
        sys.exit(f"The demo failed. {what}: expected {wanted!r}, got {actual!r}")


def marked() -> Found:
    return {
        (f"mistaken/{path.name}", number, match[1])
        for path in (HERE / "mistaken").glob("*.py")
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if (match := re.search(r"# mistake: (\S+)", line))
    }


def rejected(output: str) -> Found:
    errors = re.findall(r"^(.+?):(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    return {(Path(path).as_posix(), int(line), rule) for path, line, rule in errors}


def reported(*, only_blocked: bool = False) -> Found:
    findings = json.loads(run("torchguard report --format json", quiet=True).stdout)["findings"]
    return {(f["path"], f["line"], f["rule"]) for f in findings if f["blocked"] or not only_blocked}


def cause_in(path: str) -> str:
    source = (HERE / path).read_text(encoding="utf-8")
    line = source[: source.index("# the cause")].count("\n") + 1
    return f"{Path(path).name}:{line}"


def heading(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


def main() -> None:
    mistakes = marked()

    heading("1. mypy rejects the program (its first run reads all of torch, and is slow)")
    result = run("mypy --plugin torchguard mistaken")
    expect("mypy's status", result.returncode, 1)
    expect("mypy's errors", rejected(result.stdout), mistakes)

    heading("2. The guard stops it at the first mistake")
    result = run("python mistaken/train.py")
    expect("A Violation", (result.returncode, "torchguard.Violation" in result.stdout), (1, True))
    first = {mistake for mistake in mistakes if mistake[2] == "import-side-effect"}
    expect("What was blocked", reported(only_blocked=True), first)

    heading("3. In warn mode it trains on until torch itself refuses, and the report explains")
    result = run("python mistaken/train.py", mode="warn")
    expect("Training finished", "accuracy" in result.stdout, True)
    expect("The report's status", run("torchguard report").returncode, 1)
    expect("The report", reported(), {m for m in mistakes if RULES[m[2]].runtime})

    heading("4. The corrected twin passes both")
    expect("mypy's status", run("mypy --plugin torchguard corrected").returncode, 0)
    guarded = run("python corrected/train.py --sweep")
    expect("The program's status", guarded.returncode, 0)
    result = run("torchguard report")
    expect("A clean report", (result.returncode, "No findings." in result.stdout), (0, True))

    heading("5. Without the guard, the twin prints the same numbers")
    expect(
        "Its output", run("python corrected/train.py --sweep", mode="off").stdout, guarded.stdout
    )

    heading("6. Two runs of a seeded program differ, and this line is why")
    result = run("torchguard repro -- python two_runs/drifting.py")
    expect("The status", result.returncode, 1)
    expect("The line is named", f"{cause_in('two_runs/drifting.py')}:" in result.stdout, True)

    heading("7. Its mended twin is the same in both")
    expect("The status", run("torchguard repro -- python two_runs/mended.py").returncode, 0)

    heading("8. After a rewrite the losses are close. Mixed precision is not the only reason")
    result = run(
        'torchguard parity --against "python two_versions/new.py" -- python two_versions/old.py'
    )
    expect("The status", result.returncode, 1)
    expect("The line is named", f"{cause_in('two_versions/new.py')}\n" in result.stdout, True)
    print("Every step went as described. The programs are in examples/.")


if __name__ == "__main__":
    main()

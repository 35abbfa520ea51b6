"""What `torchguard check` costs, as ratios to `ast.parse` of the same files.

    python benchmarks/check.py FOLDER ...
    python -m benchmarks.check --growth

Each folder is copied first. Every figure is the CPU time of a whole process, start-up included,
and the least of three rounds.
`--growth` compares modules of awkward shapes with ones ten times their size, less the start-up.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PARSE = """
import ast, sys
for path in sys.stdin.read().split("\\0"):
    try:
        ast.parse(open(path, "rb").read())
    except (SyntaxError, ValueError):
        pass
"""
CHECK = ("-m", "torchguard", "check", "--format", "json")
EDIT = "\n\nimport colorsys\n\n\ndef added_by_the_benchmark():\n    return []\n"


def measure(
    folder: Path, *arguments: str, given: str = "", statuses: tuple[int, ...] = (0, 1)
) -> tuple[float, float]:
    """CPU seconds, and peak memory in MB."""
    command = [sys.executable, "-W", "ignore", *arguments]
    child = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    assert child.stdin
    with child.stdin:
        child.stdin.write(given.encode())
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in statuses:
        raise SystemExit(f"{' '.join(command)} failed in {folder}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def benchmark(source: Path, scratch: Path) -> str:
    # The copy lies one level down, so that none of its modules can shadow one that is run.
    ignored = shutil.ignore_patterns(".torchguard_cache", "__pycache__", "*.so")
    folder = shutil.copytree(source, scratch / "project", symlinks=True, ignore=ignored)
    files = sorted(folder.rglob("*.py"), key=lambda path: (path.stat().st_size, path))
    lines = sum(path.read_bytes().count(b"\n") for path in files)
    rounds = []
    for _ in range(3):
        parse, _ = measure(scratch, "-c", PARSE, given="\0".join(map(str, files)))
        cold, memory = measure(scratch, *CHECK)
        unchanged, _ = measure(scratch, *CHECK)
        with files[len(files) // 2].open("a") as median:
            median.write(EDIT)
        rounds.append((parse, cold, unchanged, measure(scratch, *CHECK)[0]))
        shutil.rmtree(scratch / ".torchguard_cache")
    parse, cold, unchanged, edited = map(min, zip(*rounds, strict=True))
    ratios = " | ".join(f"{seconds / parse:.2f}" for seconds in (cold, unchanged, edited))
    return f"| {source.name} | {lines:,} | {parse:.1f} s | {ratios} | {memory:,.0f} MB |"


def growth() -> None:
    from tests.support.growing_sources import SHAPES, chained_calls, methods

    def seconds(source: str) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "module.py").write_text(source)
            # A file may be refused for its nesting, as long as that is quick.
            runs = (measure(Path(scratch), *CHECK, "--no-cache", statuses=(0, 1, 2)) for _ in "123")
            return min(runs)[0]

    start_up = seconds(methods(1))
    print("| shape | size | time | at ten times the size | ratio |")
    print("| --- " * 5 + "|")
    for shape in SHAPES:
        size = {methods: 1000, chained_calls: 10_000}.get(shape, 300)
        small, large = (seconds(shape(n)) - start_up for n in (size, 10 * size))
        ratio = f"{large / small:.1f}" if small > 0.05 else "too quick to tell"
        print(
            f"| {shape.__name__} | {size:,} | {small:.2f} s | {large:.2f} s | {ratio} |", flush=True
        )


def main() -> None:
    if sys.argv[1:] == ["--growth"]:
        growth()
        return
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    print("| code | lines | `ast.parse` | cold | unchanged | one edit | peak memory |")
    print("| --- " * 7 + "|")
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            print(benchmark(Path(name).resolve(), Path(scratch)), flush=True)


if __name__ == "__main__":
    main()

"""What the plugin adds to a run of mypy, with an empty cache and with a full one.

    python benchmarks/plugin.py FOLDER [COLD RUNS]

It checks a copy of the packages in FOLDER. Runs with and without the plugin take turns, and each
figure is a median of CPU times. Runs differ by more than the plugin costs, so a third kind of run
times the plugin's own code. That leaves out what mypy spends on calling it and caching its data.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

WARM_RUNS = 21
WITHOUT = ("-m", "mypy")
WITH = (*WITHOUT, "--plugin", "torchguard")
TIMED = (
    "-c",
    """
import importlib, os, sys, time
import mypy.main

spent, depth, questions = 0.0, 0, []

def timed(function):
    def wrapper(*arguments, **keywords):
        global spent, depth
        depth, start = depth + 1, time.process_time()
        try:
            return function(*arguments, **keywords)
        finally:
            depth -= 1
            spent += 0 if depth else time.process_time() - start
    return wrapper

def noted(function):
    # mypy asks these so often that a clock would cost more than they do. They are asked again.
    def wrapper(plugin, name):
        questions.extend((function, plugin, name))
        return function(plugin, name)
    return wrapper

def ask_again(items):
    for function, plugin, name in zip(items, items, items):
        function(plugin, name)

def reach_analyzer(plugin, context):
    Driver = importlib.import_module("torchguard_mypy.driver").Driver
    Driver._begin = timed(Driver._begin)
    return reach(plugin, context)

timed(importlib.import_module)("torchguard_mypy.flag").install()
Plugin = timed(importlib.import_module)("torchguard_mypy.plugin").TorchguardPlugin
reach, Plugin._reach_analyzer = Plugin._reach_analyzer, reach_analyzer
for name, method in list(vars(Plugin).items()):
    if callable(method):
        setattr(Plugin, name, (noted if name.endswith("_hook") else timed)(method))
status = 0
try:
    mypy.main.main(clean_exit=True)
except SystemExit as stop:
    status = stop.code
whole = time.process_time()
timed(ask_again)(iter(questions))
print(spent, whole, flush=True)
os._exit(status)
""",
    *WITH[2:],
)


def run(folder: Path, start: tuple[str, ...], *, cold: bool) -> tuple[float, str]:
    """The CPU seconds, and the last line of output."""
    cache = folder.parent / ("without" if start is WITHOUT else "with")
    if cold:
        shutil.rmtree(cache, ignore_errors=True)
    packages = sorted(path.parent.name for path in folder.glob("*/__init__.py"))
    # Python keeps bytecode for an installed package, whatever this checkout's settings are.
    bytecode = {"PYTHONPYCACHEPREFIX": str(folder.parent / "pyc"), "PYTHONDONTWRITEBYTECODE": ""}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(
        [sys.executable, "-P", *start, "--config-file=", f"--cache-dir={cache}", *packages],
        cwd=folder,
        env=os.environ | bytecode,
        capture_output=True,
        text=True,
    )
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise SystemExit(f"mypy failed:\n{done.stdout}{done.stderr}")
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return seconds, done.stdout.splitlines()[-1]


def row(folder: Path, runs: int, *, cold: bool) -> str:
    without, with_, own, shares = [], [], [], []
    for _ in range(runs):
        without.append(run(folder, WITHOUT, cold=cold)[0])
        with_.append(run(folder, WITH, cold=cold)[0])
        spent, whole = map(float, run(folder, TIMED, cold=cold)[1].split())
        own.append(spent)
        shares.append(spent / whole)
    cells = [
        f"{'cold' if cold else 'warm'}, {runs} runs",
        *(f"{median(s):.2f} s ({min(s):.2f} to {max(s):.2f})" for s in (without, with_)),
        f"{median(with_) / median(without) - 1:+.1%}",
        f"{median(own):.3f} s, {median(shares):.1%} of its run",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    if len(sys.argv) not in (2, 3) or not any(Path(sys.argv[1]).glob("*/__init__.py")):
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        tiny = Path(scratch, "tiny", "tiny", "__init__.py")
        tiny.parent.mkdir(parents=True)
        tiny.touch()
        run(tiny.parent.parent, WITH, cold=True)  # Writes the bytecode.
        caches = shutil.ignore_patterns(".*", "__pycache__")
        folder = shutil.copytree(sys.argv[1], Path(scratch, "project"), ignore=caches)
        print("| cache | without | with | difference | in the plugin's code |")
        print("| --- " * 5 + "|")
        print(row(folder, int(sys.argv[2]) if sys.argv[2:] else 3, cold=True), flush=True)
        print(row(folder, WARM_RUNS, cold=False))


if __name__ == "__main__":
    main()

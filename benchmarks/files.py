"""What protecting files costs a command under `repro`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from torchguard.repro.protocol.trace import Plan
from torchguard.repro.run.files import seccomp
from torchguard.repro.run.runner import Runner

ROUNDS = 5
WORK = {
    "reading 100,000 files": "for n in range(100_000): open(f'data/{n}', 'rb').read()",
    "writing 10,000 new files": "for n in range(10_000): open(f'new/{n}', 'wb').write(BYTES)",
    "replacing 10,000 files": "for n in range(10_000): open(f'data/{n}', 'wb').write(BYTES)",
}
SIZE = 4096


def program(work: str) -> list[str]:
    """It times itself, since the fixed cost of a run is no cost of its files."""
    start = f"from time import perf_counter as now\nBYTES = bytes({SIZE})\nstart = now()"
    return [sys.executable, "-c", f"{start}\n{work}\nprint(now() - start)"]


def measure(work: str) -> str:
    plain, protected, undoing = [], [], []
    for _ in range(ROUNDS):
        plain.append(float(subprocess.check_output(program(work))))
        for name in os.listdir("new"):
            os.unlink(f"new/{name}")
        with Runner([], 600, lambda message: None, lambda *_: nullcontext()) as runner:
            protected.append(float(runner.run(program(work), Plan(1)).side.output))
            start = time.perf_counter()
        undoing.append(time.perf_counter() - start)
    a, b, undo = map(statistics.median, (plain, protected, undoing))
    return f"{a:.2f} s plain, {b:.2f} s protected: {b / a:.2f}x; {undo:.2f} s to undo"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.mkdir("data")
        os.mkdir("new")
        for number in range(100_000):
            Path(f"data/{number}").write_bytes(bytes(SIZE))
        for method in ["seccomp"] * (not seccomp.why_unavailable()) + ["hooks"]:
            if method == "hooks":
                seccomp.why_unavailable = lambda: "this benchmark says so"
            for name, work in WORK.items():
                print(f"{method}, {name}: {measure(work)}", flush=True)


if __name__ == "__main__":
    main()

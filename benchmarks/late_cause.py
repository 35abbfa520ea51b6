"""What it costs to find a cause that lies late in a run: all of `repro`, over one plain run.

The model is tiny, so that torchguard's own share is as large as it gets. Times are the processor's,
of all processes. It takes four runs, since no experiment could cure this cause.
Exits with 1 if the goal is missed, or the line is not named.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GOAL = 8.0
PROGRAM = """\
import random, sys
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
steps = int(sys.argv[1])
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, steps + 1):
    batch = torch.randn(32, 8)
    if step == steps:
        batch = batch * random.Random().random()
    optimizer.zero_grad()
    (model(batch) - 1).square().mean().backward()
    optimizer.step()
"""


def timed(folder: str, *arguments: str) -> tuple[float, float, str]:
    """The processor's seconds, the clock's, and the output."""
    before, start = os.times(), time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, stdout=subprocess.PIPE, text=True, check=False
    )
    return sum(os.times()[2:4]) - sum(before[2:4]), time.perf_counter() - start, done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", default="5000")
    steps = parser.parse_args().steps
    program = "main.py", steps
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_text(PROGRAM)
        first = timed(folder, *program)
        repro = "-m", "torchguard", "repro", "--steps", steps, "--format", "json"
        processor, clock, output = timed(folder, *repro, "--", sys.executable, *program)
        second = timed(folder, *program)
    plain, plain_clock = (first[0] + second[0]) / 2, (first[1] + second[1]) / 2
    found = json.loads(output)["first_difference"] or {}
    is_named = found.get("certain") and "random()" in PROGRAM.splitlines()[found["line"] - 1]
    print(f"a plain run: {plain:.1f} s; by the clock {plain_clock:.1f} s")
    print(f"repro: {processor:.1f} s; by the clock {clock:.1f} s")
    print(f"{processor / plain:.1f}x; by the clock {clock / plain_clock:.1f}x (goal {GOAL}x)")
    print("the line was named" if is_named else f"the line was not named: {found}")
    return 0 if is_named and processor / plain <= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())

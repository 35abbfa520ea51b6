"""What a step lifted to float64 costs, sketches included, over a plain one without the guard.

Each run is a forked process with one thread, and times are the processor's. The first step, which
also sketches the initial weights, is given apart. Memory is the peak resident size on Linux, less
what importing torch took. Exits with 1 if a goal is missed.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import torch
import torch._dynamo  # Optimizers import it; here, that is done once for all processes.
from torch import nn

from torchguard.guard import TRACE_VARIABLE, startup
from torchguard.model.record import FOLDER_VARIABLE
from torchguard.repro.protocol.sketches import SUFFIX
from torchguard.repro.protocol.trace import Plan

TIME_GOAL, MEMORY_GOAL = 4.0, 2.5


class Workload(NamedTuple):
    """A transformer under AdamW."""

    width: int
    layers: int
    words: int
    rows: int
    tokens: int
    steps: int


class Cost(NamedTuple):
    parameters: int
    seconds: list[float]
    megabytes: float


WORKLOADS = {
    "tiny": Workload(width=64, layers=2, words=256, rows=8, tokens=32, steps=30),
    "large": Workload(width=768, layers=12, words=10_000, rows=4, tokens=128, steps=3),
}


def resident(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


def train(work: Workload, folder: str | None) -> Cost:
    """Lifted, if there is a folder for the sketches."""
    torch.set_num_threads(1)
    before = resident("VmRSS")
    if folder:
        os.environ[FOLDER_VARIABLE] = folder
        os.environ[TRACE_VARIABLE] = Plan(precision="lifted").to_text()
        startup.start(mode="warn")
    torch.manual_seed(0)
    # Without dropout, which a lifted run skips and so would gain by.
    layers = (
        nn.TransformerEncoderLayer(work.width, 4, 4 * work.width, dropout=0.0, batch_first=True)
        for _ in range(work.layers)
    )
    model = nn.Sequential(
        nn.Embedding(work.words, work.width), *layers, nn.Linear(work.width, work.words)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    seconds = []
    for _ in range(work.steps):
        start = time.process_time()
        tokens = torch.randint(work.words, (work.rows, work.tokens + 1))
        optimizer.zero_grad()
        logits = model(tokens[:, :-1])
        nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimizer.step()
        seconds.append(time.process_time() - start)
    if folder and not (logits.dtype is torch.float64 and any(Path(folder).rglob(f"*{SUFFIX}"))):
        raise RuntimeError("the run was not lifted and sketched")
    count = sum(parameter.numel() for parameter in model.parameters())
    return Cost(count, seconds, resident("VmHWM") - before)


def forked(work: Workload, folder: str | None) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(train, work, folder).result()


def report(work: Workload) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        plain, lifted = forked(work, None), forked(work, folder)
    a, b = (statistics.median(cost.seconds[1:]) for cost in (plain, lifted))
    memory = lifted.megabytes / plain.megabytes
    print(f"{plain.parameters:,} parameters, {work.rows} rows of {work.tokens} tokens")
    print(f"  a step: {b:.3g} s over {a:.3g} s: {b / a:.2f}x (goal {TIME_GOAL}x)")
    print(f"  the first step: {lifted.seconds[0] / plain.seconds[0]:.2f}x")
    print(
        f"  peak memory: {lifted.megabytes:,.0f} MB over {plain.megabytes:,.0f} MB:"
        f" {memory:.2f}x (goal {MEMORY_GOAL}x)",
        flush=True,
    )
    return b / a <= TIME_GOAL and memory <= MEMORY_GOAL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS, help="the large one needs about 5 GB")
    only = parser.parse_args().only
    met = [report(work) for name, work in WORKLOADS.items() if only in (None, name)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

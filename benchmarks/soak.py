"""Trains for a long time with workers, threads, signals and reseeds, guarded and not.

Exits with 1 unless the losses are equal, nothing hangs, and memory and the record stay flat.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PATIENCE = 120
"""Seconds beyond the duration, after which a side has hung."""
MEMORY_GROWTH = 4 * 2**20
RECORD_GROWTH = 32 * 2**10
"""Bytes that the guard may add from the middle of the run to its end."""

PROGRAM = """
import hashlib, itertools, json, os, signal, sys, threading, time
from pathlib import Path
import torch
import torchguard
from torch.utils.data import DataLoader, Dataset

class Noisy(Dataset):
    def __len__(self):
        return 128
    def __getitem__(self, index):
        x = torch.rand(16) + index / 128
        return x, x.sum(0, keepdim=True)

# No OSError: unguarded, torch itself swallows some of those while it seeds.
class Preempted(Exception):
    pass

def preempt(*_):
    raise Preempted

def seed_worker(worker):
    torch.manual_seed(torch.initial_seed() + worker)

def serve(stop):
    # Neither switch changes a result on the CPU.
    while not stop.wait(0.005):
        before = torch.backends.cudnn.benchmark
        try:
            torch.backends.cudnn.benchmark = True
        finally:
            torch.backends.cudnn.benchmark = before
        with torchguard.flags(cudnn_deterministic=True):
            pass

def loses_a_signal(seeds):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.003)
        end = time.monotonic() + 5
        while time.monotonic() < end:
            torch.manual_seed(next(seeds))
    except Preempted:
        return False
    return True

def trial(number):
    torch.manual_seed(number)
    model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Dropout(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    losses = []
    for x, y in DataLoader(Noisy(), 8, shuffle=True, num_workers=workers(number),
                           worker_init_fn=seed_worker):
        loss = torch.nn.functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return hashlib.sha256(repr(losses).encode()).hexdigest()

def workers(number):
    return 2 if number % 4 == 0 else 0

def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

def recorded():
    # Each worker has a short file of its own; this is the long-lived process's.
    return sum(f.stat().st_size for f in Path(".torchguard").glob(f"*/*-{os.getpid()}-*.jsonl"))

if __name__ == "__main__":
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, preempt)
    stop, seeds = threading.Event(), itertools.count(10**9)
    threading.Thread(target=serve, args=(stop,)).start()
    try:
        trial(0)
        end = time.monotonic() + float(sys.argv[1])
        for number in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(1)):
            row = {"losses": trial(number), "lost": loses_a_signal(seeds)}
            print(json.dumps({**row, "memory": resident(), "record": recorded()}), flush=True)
            time.sleep(0.1)
    finally:
        stop.set()
"""


def start(folder: Path, prefix: list[str], seconds: float) -> subprocess.Popen[bytes]:
    folder.mkdir()
    (folder / "train.py").write_text(PROGRAM)
    env = {name: value for name, value in os.environ.items() if not name.startswith("TORCHGUARD_")}
    with open(folder / "rows", "w") as rows, open(folder / "errors", "w") as errors:
        return subprocess.Popen(
            [*prefix, sys.executable, "train.py", str(seconds)],
            cwd=folder,
            env={**env, "OMP_NUM_THREADS": "1"},
            stdout=rows,
            stderr=errors,
            start_new_session=True,
        )


def finish(side: subprocess.Popen[bytes], folder: Path, deadline: float) -> list[dict]:
    try:
        ending = side.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        ending = "a hang"
    if ending:
        sys.exit(f"{folder.name} ended with {ending}:\n{(folder / 'errors').read_text()}")
    lines = (folder / "rows").read_text().splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def growth(rows: list[dict], key: str) -> float:
    """From the middle to the end, by medians of a tenth of the run."""
    middle, tenth = len(rows) // 2, max(len(rows) // 10, 1)
    before, after = rows[middle - tenth : middle], rows[-tenth:]
    return statistics.median(r[key] for r in after) - statistics.median(r[key] for r in before)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    seconds = parser.parse_args().seconds
    prefixes = {"plain": [], "guarded": [sys.executable, "-m", "torchguard", "run", "--"]}
    with tempfile.TemporaryDirectory() as root:
        sides = {name: start(Path(root, name), words, seconds) for name, words in prefixes.items()}
        deadline = time.monotonic() + seconds + PATIENCE
        try:
            plain, guarded = (finish(s, Path(root, name), deadline) for name, s in sides.items())
        finally:
            for side in sides.values():
                if side.poll() is None:
                    os.killpg(side.pid, 9)
    pairs = list(zip(plain, guarded, strict=False))
    if len(pairs) < 4:
        sys.exit("too few trials to judge; give more --seconds")
    differing = sum(one["losses"] != other["losses"] for one, other in pairs)
    lost = sum(row["lost"] for row in guarded)
    memory, usual = growth(guarded, "memory"), growth(plain, "memory")
    record, size = growth(guarded, "record"), guarded[-1]["record"]
    checks = {
        f"losses differ in {differing} of {len(pairs)} trials": not differing,
        f"{lost} of {len(guarded)} signals were lost": not lost,
        f"memory grew {memory / 2**20:.1f} MB from halfway; {usual / 2**20:.1f} MB unguarded": (
            memory - max(usual, 0) <= MEMORY_GROWTH
        ),
        f"the record grew {record:,.0f} bytes, to {size:,}": size > 0 and record <= RECORD_GROWTH,
    }
    for words, passed in checks.items():
        print("ok  " if passed else "FAIL", words)
    return not all(checks.values())


if __name__ == "__main__":
    sys.exit(main())

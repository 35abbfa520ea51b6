"""What the guard adds to a loader's epoch. A guarded and an unguarded process take turns."""

import os
import statistics
import subprocess
import sys
import tempfile

ROUNDS = 60
PROGRAM = """
import resource, sys
import torchguard.enforce
import numpy, torch
from torch.utils.data import DataLoader, Dataset

class Noisy(Dataset):
    def __init__(self):
        self.rng = numpy.random.default_rng(0)
    def __len__(self):
        return 4096
    def __getitem__(self, index):
        return torch.rand(3, 32, 32) + self.rng.random()

def renew(worker):
    info = torch.utils.data.get_worker_info()
    info.dataset.rng = numpy.random.default_rng(info.seed)

def used():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)

torch.manual_seed(0)
torch.set_num_threads(1)
data = Noisy()
for number, request in enumerate(sys.stdin):
    workers, is_first = map(int, request.split())
    # Only the first epochs of a line are watched, so each of those needs a line of its own.
    source = "DataLoader(data, 32, True, num_workers=workers, worker_init_fn=renew)"
    loader = eval(compile(source, f"<{number * is_first}>", "eval"))
    before = used()
    for batch in loader:
        pass
    print(used() - before, flush=True)
"""
CASES = {"no workers": "0 0", "2 workers, later epochs": "2 0", "2 workers, first epochs": "2 1"}


def epoch(process: subprocess.Popen[str], request: str) -> float:
    """Processor seconds, the workers' included: other jobs disturb those less than the clock."""
    assert process.stdin and process.stdout
    print(request, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def start(mode: str, folder: str) -> subprocess.Popen[str]:
    env, pipe = os.environ | {"TORCHGUARD_MODE": mode}, subprocess.PIPE
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=folder, env=env)


def main() -> None:
    with tempfile.TemporaryDirectory() as tmp, start("warn", tmp) as on, start("off", tmp) as off:
        for name, request in CASES.items():
            pairs = [(epoch(on, request), epoch(off, request)) for _ in range(4 + ROUNDS)][4:]
            low, middle, high = statistics.quantiles(guarded / bare for guarded, bare in pairs)
            bare = statistics.median(bare for _, bare in pairs) * 1000
            print(f"{name}: {middle:.3f}x of {bare:.0f} ms (quartiles {low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()

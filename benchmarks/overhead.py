"""What the guard costs a running program. Needs only torch, wrapt and a system that can fork.

Guarded and unguarded processes take turns at short bursts of the same work. A ratio is the median
over neighbouring bursts, so that the machine's drift cancels. A second unguarded process, measured
in the same way, shows how much of a ratio is noise. Exits with 1 if a goal is missed.
"""

import argparse
import gc
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
# Else an import that asks for a GPU starts the driver, and no fork could use it.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")

import torch
import torch._dynamo  # Optimizers import it; here, that is done once for all processes.
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import torchguard

TEAMS = 20
"""Each has processes of its own, since a process's memory layout can favour it throughout."""
ROUNDS = 24
REPEATS = 1_000_000
MEGABYTE = 2**20

Work = Callable[[], object]


def training_step(device: str) -> Work:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Dropout(), nn.Linear(64, 1)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(32, 64, device=device)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    for _ in range(2 * 16):  # Past the first steps, which the guard watches.
        step()
    return step


def building_before_the_seed(device: str) -> Work:
    # Else a full collection of all that was imported falls into some bursts, and not into others.
    gc.freeze()
    return lambda: nn.Sequential(*(nn.Linear(64, 64, device=device) for _ in range(1000)))


def attention_scope(device: str) -> Work:
    def enter() -> None:
        with sdpa_kernel(SDPBackend.MATH):
            pass

    return enter


def bursts(make: Callable[[str], Work], device: str, calls: int) -> Iterator[float]:
    """The seconds of one call, in one burst after another."""
    if device == "cpu" and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Cores differ in speed.
    work = make(device)
    # CPU time leaves out what other programs take, but it would also leave out the GPU's work.
    clock = time.process_time if device == "cpu" else time.perf_counter
    while True:
        if device != "cpu":
            torch.cuda.synchronize()
        start = clock()
        for _ in range(calls):
            work()
        if device != "cpu":
            torch.cuda.synchronize()
        yield (clock() - start) / calls


def serve(pipe: Connection, guarded: bool, answers: Iterator[Any]) -> None:
    torch.set_num_threads(1)
    if guarded:
        import torchguard.enforce  # noqa: F401
    while pipe.recv():
        pipe.send(next(answers))


@contextmanager
def process(answers: Iterator[Any], *, guarded: bool) -> Iterator[Callable[[], Any]]:
    """A function that fetches the next of `answers`, which a new process works out."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=serve, args=(theirs, guarded, answers), daemon=True
    )
    child.start()
    theirs.close()

    def ask() -> Any:
        ours.send(True)
        return ours.recv()

    yield ask
    ours.send(False)
    child.join()


def compare(
    label: str,
    make: Callable[[str], Work],
    device: str,
    calls: int,
    goal: float,
    teams: int,
    once: bool = False,
) -> bool:
    """`once`: only a process's first burst counts, since later ones are spared some of the work."""
    rounds = []
    for _ in range(teams):
        with (
            process(bursts(make, device, calls), guarded=False) as plain,
            process(bursts(make, device, calls), guarded=True) as guarded,
            process(bursts(make, device, calls), guarded=False) as control,
        ):
            team = [plain, guarded, control]
            for turn in [len(rounds)] if once else range(-3, ROUNDS):
                seconds = {ask: ask() for ask in team[turn % 3 :] + team[: turn % 3]}
                if turn >= 0:
                    rounds.append([seconds[ask] for ask in team])
    base = statistics.median(row[0] for row in rounds)
    ratio, noise = (statistics.median(row[i] / row[0] for row in rounds) for i in (1, 2))
    print(
        f"{label}: {base * 1e6:.1f} us unguarded; guarded {ratio:.3f}x (goal {goal}x);"
        f" unguarded again {noise:.3f}x"
    )
    return ratio <= goal


def violations() -> Iterator[tuple[float, int]]:
    """The seconds of one violation, and the bytes by which the process's peak memory grew."""
    import atexit
    import resource

    def repeat(times: int) -> int:
        for _ in range(times):
            with suppress(torchguard.Violation):
                torch.backends.cudnn.benchmark = True
        gc.collect()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024

    start = time.process_time()
    early = repeat(REPEATS // 100)
    late = repeat(REPEATS - REPEATS // 100)
    seconds = (time.process_time() - start) / REPEATS
    atexit._run_exitfuncs()  # A forked process would skip them, and with them the final count.
    yield seconds, late - early


def repeat_one_violation(folder: Path) -> bool:
    from torchguard.records.runs import latest_run
    from torchguard.report.merging import read_runs

    os.environ["TORCHGUARD_DIR"] = str(folder)
    with process(violations(), guarded=True) as ask:
        seconds, growth = ask()
    size = sum(file.stat().st_size for file in folder.rglob("*.jsonl"))
    findings = read_runs([latest_run(str(folder))]).findings
    counts = [finding.occurrence.count for finding in findings if finding.occurrence]
    print(
        f"{REPEATS:,} repeats of one violation: {seconds * 1e6:.0f} us each; memory grew by"
        f" {growth / 1024:.0f} KB; record {size / 1024:.1f} KB; counted {counts}"
    )
    return growth < MEGABYTE and size < MEGABYTE and counts == [REPEATS]


def gpu_names() -> Iterator[str | None]:
    yield torch.cuda.get_device_name() if torch.cuda.is_available() else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", nargs="?", choices=["step", "build", "sdpa", "gpu", "violation"])
    parser.add_argument("--teams", type=int, default=TEAMS, help="sets of processes")
    options = parser.parse_args()
    chosen, timing = options.row, partial(compare, teams=options.teams)
    # Asked in a child: once this process has touched CUDA, its forks cannot.
    with process(gpu_names(), guarded=False) as ask:
        gpu = ask()
    print(f"torch {torch.__version__}, Python {sys.version.split()[0]}, GPU: {gpu or 'none'}")
    if chosen == "gpu" and not gpu:
        parser.error("torch sees no GPU")
    # Not a TemporaryDirectory, which the exit functions of a child would delete.
    folder = tempfile.mkdtemp()
    try:
        os.environ.update(TORCHGUARD_DIR=f"{folder}/timing", TORCHGUARD_MODE="block")
        rows = {
            "step": partial(timing, "CPU training step", training_step, "cpu", 10, 1.01),
            "build": partial(
                timing,
                "1,000 layers before the seed",
                building_before_the_seed,
                "cpu",
                1,
                1.2,
                once=True,
            ),
            "sdpa": partial(timing, "entering sdpa_kernel", attention_scope, "cpu", 200, 2),
            "gpu": partial(timing, "GPU training step", training_step, "cuda", 20, 1.01),
            "violation": partial(repeat_one_violation, Path(folder, "repeats")),
        }
        names = [chosen] if chosen else [name for name in rows if gpu or name != "gpu"]
        met = [rows[name]() for name in names]
    finally:
        shutil.rmtree(folder)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

"""What `run --trace` costs. Needs only torch, wrapt and a system that can fork.

Processes take turns at one step of a small transformer. A ratio is the median over neighbouring
steps, so that the machine's drift cancels. All are guarded, and a second untraced one shows the
noise. Times are the processor's, on one thread; on a GPU they are the clock's, until the device has
finished. Exits with 1 if a goal is missed.
"""

import argparse
import gc
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
# Else an import that asks for a GPU starts the driver, and no fork could use it.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")

import torch
import torch._dynamo  # Optimizers import it; here, that is done once for all processes.
from torch import nn

from torchguard.guard import TRACE_VARIABLE, startup
from torchguard.model.record import FOLDER_VARIABLE
from torchguard.repro.protocol.trace import SUFFIX, Plan

WARM_UP = 20
"""Beyond the first steps, during which the guard itself keeps watch."""
MEGABYTE = 2**20
GOALS = {"traced": 1.05, "closely watched": 4.0}

Step = Callable[[], None]


def transformer_step(device: str) -> Step:
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(256, 128), encoder, nn.Linear(128, 256)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        tokens = torch.randint(256, (16, 65), device=device)
        optimizer.zero_grad()
        logits = model(tokens[:, :-1])
        nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimizer.step()
        if device != "cpu":
            torch.cuda.synchronize()

    return step


def under_debug_mode(step: Step) -> Step:
    from torch.utils._debug_mode import DebugMode

    def watched() -> None:
        with DebugMode(record_stack_trace=True), DebugMode.log_tensor_hashes(hash_inputs=True):
            step()

    return watched


def guard(folder: str, plan: Plan | None) -> None:
    torch.set_num_threads(1)
    os.environ[FOLDER_VARIABLE] = folder
    if plan:
        os.environ[TRACE_VARIABLE] = plan.to_text()
    startup.start(mode="warn")


def serve(
    pipe: Connection, folder: str, device: str, plan: Plan | None, warm_up: int, debug: bool
) -> None:
    guard(folder, plan)
    step = transformer_step(device)
    clock = time.process_time if device == "cpu" else time.perf_counter
    for _ in range(warm_up):
        step()
    if debug:
        step = under_debug_mode(step)
        step()
    pipe.send(None)
    while pipe.recv():
        start = clock()
        step()
        pipe.send(clock() - start)


def start(stack: ExitStack, target: Callable[..., None], *arguments: object) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=target, args=(theirs, *arguments))
    process.start()
    theirs.close()
    stack.callback(process.join)
    stack.callback(process.kill)
    return ours


def ratios(
    folder: str, device: str, rounds: int, plans: dict[str, Plan | None], warm_up: int
) -> dict[str, list[float]]:
    """Against an untraced process, whose seconds are under "untraced"."""
    with ExitStack() as stack:
        pipes = {}
        for name, plan in {"untraced": None, **plans}.items():
            pipes[name] = start(stack, serve, folder, device, plan, warm_up, name == "DebugMode")
            pipes[name].recv()
        times: dict[str, list[float]] = {name: [] for name in pipes}
        for number in range(rounds):
            for name in list(pipes)[:: 1 if number % 2 else -1]:
                pipes[name].send(True)
                times[name].append(pipes[name].recv())
    base = times["untraced"]
    found = {name: [t / b for t, b in zip(times[name], base, strict=True)] for name in plans}
    return {"untraced": base, **found}


def measure_memory(pipe: Connection, folder: str, steps: int) -> None:
    guard(folder, Plan())
    model = nn.Linear(8, 8)
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-6), torch.ones(8)
    marks = []
    for count in (2000, steps):
        for _ in range(count):
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
        gc.collect()
        marks.append(int(Path("/proc/self/statm").read_text().split()[1]))
    pipe.send((marks[1] - marks[0]) * os.sysconf("SC_PAGE_SIZE") / MEGABYTE)


def report_time(folder: str, device: str, teams: int, rounds: int) -> bool:
    found: dict[str, list[float]] = {}
    # A process has one closely watched step, so each of those takes a new one.
    watched: dict[str, Plan | None] = {"closely watched": Plan(detail=4)}
    if device == "cpu" and hasattr(torch.utils, "_debug_mode"):
        watched["DebugMode"] = None
    for _ in range(teams):
        for measured in (
            ratios(folder, device, rounds, {"untraced again": None, "traced": Plan()}, WARM_UP),
            ratios(folder, device, 1, watched, 3),
        ):
            for name, values in measured.items():
                found.setdefault(name, []).extend(values)
    medians = {name: statistics.median(values) for name, values in found.items()}
    print(f"an untraced step on {device}: {medians.pop('untraced') * 1000:.1f} ms")
    for name, ratio in medians.items():
        print(f"{name}: {ratio:.3f}x" + (f" (goal {GOALS[name]}x)" if name in GOALS else ""))
    return all(medians[name] <= goal for name, goal in GOALS.items())


def report_memory(folder: str, steps: int) -> bool:
    with ExitStack() as stack:
        growth = start(stack, measure_memory, folder, steps).recv()
    size = sum(path.stat().st_size for path in Path(folder).rglob(f"*{SUFFIX}"))
    print(f"memory over {steps:,} traced steps: {growth:+.2f} MB (goal below 1 MB)")
    print(f"the trace: {size / (steps + 2000):.0f} bytes a step")
    return bool(growth < 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teams", type=int, default=5, help="sets of processes; 0 skips the times")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--steps", type=int, default=100_000, help="0 skips the memory")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for the times")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    met = True
    with tempfile.TemporaryDirectory() as folder:
        if options.teams:
            met &= report_time(f"{folder}/time", options.device, options.teams, options.rounds)
        if options.steps:
            met &= report_memory(f"{folder}/memory", options.steps)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

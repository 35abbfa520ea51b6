"""Tries torchguard on this machine's NVIDIA GPU, and writes one file of results.

It runs the GPU tests, the doctor and two benchmarks, each under a time limit, and needs only torch,
wrapt, psutil, msgspec and pytest.
Exit status: 0 all passed on a GPU, 1 something did not, 2 no GPU.
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tools.environments import ROOT
from torchguard.model.version import __version__

Json = dict[str, Any]

SURVEY = """
import json, torch
devices, cudnn = [], None
if torch.version.cuda and torch.cuda.is_available():
    for index in range(torch.cuda.device_count()):
        total = torch.ones(2, device=f"cuda:{index}").sum()
        assert total.is_cuda and total.item() == 2
        about = torch.cuda.get_device_properties(index)
        devices.append({"name": about.name, "capability": f"{about.major}.{about.minor}"})
    try:
        cudnn = torch.backends.cudnn.version()
    except RuntimeError as error:
        cudnn = str(error)
versions = {"torch": torch.__version__, "cuda": torch.version.cuda, "cudnn": cudnn}
print("SURVEY", json.dumps({"versions": versions, "devices": devices}))
"""
SURVEY_SECONDS = 60
GRACE_SECONDS = 3
KEPT_CHARACTERS = 40_000
NEEDS_TWO_GPUS = "tests/gpu/test_ranks.py"


@dataclass(frozen=True)
class Part:
    name: str
    arguments: Sequence[str]
    """Python's."""
    is_benchmark: bool = False
    """Its goals are for a CPU. Here it only has to finish, and its figures are kept."""


Stage = tuple[float, Sequence[Part]]
"""A time limit, and the parts that run side by side."""


def stages(gpus: int) -> list[Stage]:
    """With the survey, their limits come to less than ten minutes."""
    names = (f"tests/gpu/{file.name}" for file in sorted(ROOT.glob("tests/gpu/test_*.py")))
    tests = [Part(name, ("-m", "pytest", "-v", "--tb=short", name)) for name in names]
    tests = [part for part in tests if gpus != 1 or part.name != NEEDS_TWO_GPUS]
    device, row = ("cuda", "gpu") if gpus else ("cpu", "step")
    overhead = ("benchmarks/overhead.py", row, "--teams", "10")
    tracing = ("benchmarks/tracing.py", "--device", device, "--teams", "2", "--steps", "0")
    return [
        (280, [*tests, Part("doctor", ("-m", "torchguard", "doctor"))]),
        (130, [Part("overhead", overhead, is_benchmark=True)]),
        (90, [Part("tracing", tracing, is_benchmark=True)]),
    ]


def run_stage(limit: float, parts: Sequence[Part]) -> Iterator[Json]:
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TORCHGUARD_", "PYTEST_"))}
    env |= {"PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with ExitStack() as stack:
        began, running = time.monotonic(), {}
        for part in parts:
            scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(scratch))
            command = [sys.executable, *part.arguments]
            if "pytest" in part.arguments:
                command += [f"--junitxml={folder}/junit.xml", f"--basetemp={folder}/tests"]
                command += ["-p", "no:cacheprovider"]
            # A file, since a stray child would keep a pipe open.
            with open(folder / "output", "wb") as output:
                process = subprocess.Popen(
                    command,
                    cwd=ROOT,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            stack.callback(_stop, process)
            running[process] = part, folder
        while running:
            time.sleep(0.05)
            seconds = time.monotonic() - began
            ended = {p: p.poll() for p in running if p.poll() is not None or seconds > limit}
            _stop(*ended)
            for process, status in ended.items():
                yield _result(*running.pop(process), status) | {"seconds": round(seconds, 1)}


def _stop(*processes: subprocess.Popen[bytes]) -> None:
    """With their children. An interrupt first, on which pytest reports the tests that have run."""
    if sys.platform == "win32":
        raise NotImplementedError("Windows has no process groups to signal")
    for number in (signal.SIGINT, signal.SIGKILL):
        for process in processes:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)
        deadline = time.monotonic() + GRACE_SECONDS
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())


def _result(part: Part, folder: Path, status: int | None) -> Json:
    output = (folder / "output").read_text(errors="replace")
    outcome = {None: "timed out", 0: "passed"}.get(status, "failed")
    result: Json = {"name": part.name, "arguments": part.arguments, "status": status}
    if part.is_benchmark and status == 1 and "Traceback" not in output:
        outcome = "passed"
    if "pytest" in part.arguments:
        tests = result["tests"] = _tests(folder / "junit.xml")
        if outcome == "passed" and set(tests.values()) != {"passed"}:
            outcome = "skipped tests"
    return result | {"outcome": outcome, "output": output[-KEPT_CHARACTERS:].splitlines()}


def _tests(junit: Path) -> dict[str, str]:
    tests = {}
    with suppress(OSError, ElementTree.ParseError):
        for case in ElementTree.parse(junit).iterfind(".//testcase[@name]"):
            marks = (mark for mark in case if mark.tag in ("skipped", "failure", "error"))
            words = "; ".join(f"{mark.tag}: {mark.get('message', '')[:500]}" for mark in marks)
            tests[case.attrib["name"]] = words or "passed"
    return tests


def _versions() -> Json:
    versions: Json = {"torchguard": __version__, "python": platform.python_version()}
    for name in ("wrapt", "pytest"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    commands = {
        "commit": ("git", "describe", "--always", "--dirty"),
        "driver": ("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"),
    }
    for name, command in commands.items():
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(command, cwd=ROOT, capture_output=True, timeout=5, check=True)
            versions[name] = done.stdout.decode(errors="replace").partition("\n")[0]
    return versions


def check(path: Path, *, rehearse: bool, patience: float) -> int:
    results: Json = {
        "version": 1,
        "verdict": "unfinished",
        "gpu_used": False,
        "devices": [],
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "system": platform.platform(),
        "versions": _versions(),
        "parts": [],
    }

    def save() -> None:
        path.write_text(json.dumps(results, indent=2) + "\n")

    def run(limit: float, parts: Sequence[Part]) -> None:
        for result in run_stage(limit * patience, parts):
            results["parts"].append(result)
            save()
            print(f"{result['name']}: {result['outcome']} ({result['seconds']} s)", flush=True)

    def finish(verdict: str, status: int) -> int:
        results["verdict"] = verdict
        save()
        print(f"{verdict}. The results are in {path}")
        return status

    save()  # An older file must not pass for this run's.
    run(SURVEY_SECONDS, [Part("survey", ("-W", "ignore", "-c", SURVEY))])
    output = results["parts"][0]["output"]
    answer = next((line for line in output if line.startswith("SURVEY {")), None)
    if answer is None:
        cause = output[-1] if output else results["parts"][0]["outcome"]
        return finish(f"no GPU could be reached, so nothing was tried: {cause}", 2)
    survey = json.loads(answer.removeprefix("SURVEY"))
    results["versions"] |= survey["versions"]
    results["devices"] = survey["devices"]
    results["gpu_used"] = bool(survey["devices"])
    if not (results["gpu_used"] or rehearse):
        torch = survey["versions"]["torch"]
        return finish(f"no GPU: torch {torch} sees no NVIDIA device, so nothing was tried", 2)
    for stage in stages(len(survey["devices"])):
        run(*stage)
    if not results["gpu_used"]:
        return finish("no GPU: this was a rehearsal on the CPU, and proves nothing about one", 2)
    device = survey["devices"][0]["name"]
    if others := [part["name"] for part in results["parts"] if part["outcome"] != "passed"]:
        return finish(f"not passed on {device}: {', '.join(others)}", 1)
    untried = "; two ranks were not tried, as they need two GPUs" * (len(survey["devices"]) < 2)
    return finish(f"passed on {device}{untried}", 0)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_check", description=__doc__)
    parser.add_argument("--output", type=Path, default="gpu-results.json", metavar="FILE")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    parser.add_argument(
        "--rehearse", action="store_true", help="without a GPU, run the parts on the CPU, and fail"
    )
    options = parser.parse_args()
    # The parts have sessions of their own, so whatever ends this process must end them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        return check(options.output, rehearse=options.rehearse, patience=options.patience)
    except OSError as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        print(f"unfinished. The results so far are in {options.output}")
        return 130


if __name__ == "__main__":
    sys.exit(main())

"""Doctor's self-tests: forked, spawned and subprocess children are guarded too."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

import torchguard
from torchguard.process.launch import PTH_FILE, has_pth_file

from .expectations import NotTried, Probes, expect, expect_block

_UNMODIFIED_PROGRAM = """\
import torch

class Library:
    def tune(self):
        torch.backends.cudnn.benchmark = True

try:
    Library().tune()
    print("passed")
except RuntimeError as error:
    print(error.rule)
"""


def probes() -> Probes:
    for method in ("fork", "spawn", "forkserver"):
        yield f"a {method} child has the guard and the set_flags() values", partial(_child, method)
    yield f"a subprocess has the guard, through {PTH_FILE}", _subprocess
    yield "`torchguard run` guards an unmodified program", _run


def _child(method: str) -> None:
    if method not in multiprocessing.get_all_start_methods():
        raise NotTried(f"this system has no {method}")
    torchguard.set_flags(cudnn_deterministic=True)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            pool.submit(_in_child).result()
    finally:
        torchguard.set_flags(cudnn_deterministic=False)


def _in_child() -> None:
    expect_block("unscoped-flag", partial(setattr, torch.backends.cudnn, "enabled", False))
    expect(torch.backends.cudnn.deterministic, "the parent's set_flags() did not follow")


def _subprocess() -> None:
    if not has_pth_file():
        raise NotTried("the file is not in site-packages; installing torchguard puts it there")
    _expect_guarded([], dict(os.environ))


def _run() -> None:
    unguarded = {name: v for name, v in os.environ.items() if not name.startswith("TORCHGUARD_")}
    _expect_guarded([sys.executable, "-m", "torchguard", "run", "--mode", "block", "--"], unguarded)


def _expect_guarded(launcher: list[str], environment: dict[str, str]) -> None:
    with open("unmodified.py", "w") as file:
        file.write(_UNMODIFIED_PROGRAM)
    command = [*launcher, sys.executable, file.name]
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, errors="replace"
    )
    last_words = done.stderr.strip().rpartition("\n")[2]
    expect("passed" not in done.stdout.split(), "its write was not blocked")
    expect("unscoped-flag" in done.stdout.split(), f"status {done.returncode}: {last_words}")
